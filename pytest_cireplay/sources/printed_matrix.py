"""Finds the matrix in the log of a job that only generates one, or in a line copied from a log."""

import re
from collections.abc import Sequence

from pytest_cireplay.decoding import decode_file
from pytest_cireplay.model.ci import Job, Run
lazy from pytest_cireplay.sources.matrix import read_matrix

_PRINTED = re.compile(r'Z +(?:[\w-]*matrix(?:: |=))?((?:\{|\*\*\*) ?"include":.*)')


def find_printed_matrix(log: bytes, jobs: Sequence[Job], source: str) -> Run | None:
    """Return the cells of the last matrix that `log` prints, if its job only generates a matrix."""
    if len(jobs) > 1 or not all(map(_may_generate_matrix, jobs)):
        return None
    printed = _PRINTED.findall(decode_file(log))
    if not printed:
        return None
    return read_matrix(printed[-1], source)


def _may_generate_matrix(job: Job) -> bool:
    if job.conclusion == "failure" or "build-matrix" in job.inputs:
        return False
    if job.name:
        return "matrix" in job.name.lower()
    return not job.test_command
