"""Finds what a job requests from its runner and a replay does not provide."""

from collections.abc import Iterator, Sequence

from pytest_cireplay.decoding import read_text
from pytest_cireplay.model.ci import Job
from pytest_cireplay.model.plan import Difference, PlannedStep
from pytest_cireplay.plan.draft import Tree
from pytest_cireplay.plan.runner import is_own_checkout
from pytest_cireplay.project import parse_submodule_paths

_TOKENS = ("GITHUB_TOKEN", "GH_TOKEN")  # These never enter a cell, so pass-env would not help.


def list_unmet_requests(job: Job, steps: Sequence[PlannedStep], tree: Tree) -> Iterator[Difference]:
    """Yield a Difference for each secret, submodule, ref and architecture that the cell lacks."""
    yield from _list_missing_secrets(job, steps)
    for step in job.steps:
        if "setup-" in (step.uses or "") and step.inputs.get("architecture", "").lower() == "x86":
            yield Difference(aspect="arch", ci="x86", why="CI sets up a 32-bit Python, and a replay does not")
        if not is_own_checkout(step, job):
            continue
        if step.inputs.get("ref") and job.evidence == "workflow" and not job.commit:
            why = "CI checks out that ref"
            yield Difference(aspect="commit", ci=step.inputs["ref"], local="the working tree", why=why)
        if step.inputs.get("submodules", "").lower() in ("true", "recursive"):
            yield from _list_missing_submodules(tree)


def _list_missing_secrets(job: Job, steps: Sequence[PlannedStep]) -> Iterator[Difference]:
    """Yield a Difference for each masked variable that the tests had in CI."""
    why = "it is a CI secret. If the tests need it, list it under pass-env in [tool.cireplay]"
    for variables in (job.env, *(step.env for step in steps if step.runs_tests)):
        for name, value in variables.items():
            if "***" in value and name not in _TOKENS:
                yield Difference(aspect="env", name=name, ci="***", local="unset", why=why)


def _list_missing_submodules(tree: Tree) -> Iterator[Difference]:
    root = tree.project.root
    if not (root / ".gitmodules").is_file():
        return
    why = "the working tree lacks it. Run `git submodule update --init --recursive`"
    for path in parse_submodule_paths(read_text(root / ".gitmodules")):
        if not (root / path).is_dir() or not any((root / path).iterdir()):
            yield Difference(
                aspect="step", name=f"submodule {path}", ci="checked out", local="empty", why=why
            )
