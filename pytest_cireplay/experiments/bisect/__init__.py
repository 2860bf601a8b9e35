"""`cireplay bisect`: finds the difference between a passing and a failing run of a job.

`request` resolves the two sides, `search` compares them, and `trials` classifies each run.
"""
