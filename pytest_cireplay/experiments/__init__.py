"""Finds the cause of a failure by replaying a cell with controlled changes.

- `engine/` runs variants of a plan, caches their results, searches over them and proves a difference.
- `packages/` uses the engine to find the release that separates a passing environment from a failing one.
- `why/` tests every kind of cause. `bisect/` is the preset that compares two given runs of a job.

The entry points are `why/command.py` and `bisect/command.py`.
"""
