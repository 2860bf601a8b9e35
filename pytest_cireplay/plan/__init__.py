"""Turns a cell, the settings and the machine into a ReplayPlan. Planning reads files and changes nothing.

The entry point is `planner.plan_cell`. `placement` decides where the cell runs. Then one of three planners
fills a `Draft`: `job_steps` for CI's own steps, `wheel_job` for a PyTorch wheel build, or `bare` for other
cells.
"""
