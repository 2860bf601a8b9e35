"""Groups the failed jobs of a run by cause, with rules that can be explained."""

from pytest_cireplay.diagnose.triage.grouping import triage_run

__all__ = ["triage_run"]
