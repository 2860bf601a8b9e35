"""Reads GitHub Actions job logs in one streaming pass.

files     opens gzip files, zips and directories as streams, within the limits that `budget` enforces
blocks    splits a stream into blocks of whole lines, and strips colours and gh's prefixes
page      adds the runner's markers to text that was copied from the run's web page
split     groups the blocks by job
job       splits a job into steps: `headers` parses their definitions, and `scanner` passes their output to
          `setup`, `environments`, `pip`, `installers`, `conda`, `sessions` and `seeds`
summary   builds the Job: `outcome` infers its conclusion, `cause` finds the error line, and `step_context`
          the Python and packages that a step used
"""

from pytest_cireplay.sources.logs.blocks import looks_like_log
from pytest_cireplay.sources.logs.files import read_log_directory, read_logs

__all__ = ["looks_like_log", "read_log_directory", "read_logs"]
