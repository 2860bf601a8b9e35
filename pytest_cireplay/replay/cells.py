"""Lists the cells of the sources. It loads the settings and the runner only where a workflow needs them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_cireplay.model.ci import ResolvedReferences, Run
from pytest_cireplay.sources.loading import open_sources
lazy from pytest_cireplay.config.settings import load_settings
lazy from pytest_cireplay.project import find_project
lazy from pytest_cireplay.replay.completion import complete_sources
lazy from pytest_cireplay.replay.references import ReferenceResolver


def read_cells(sources: Sequence[str], options: Mapping[str, object], *, cwd: Path, run_needs: bool) -> Run:
    """Return all cells, including those of generated matrices and of other repositories' workflows.

    With `run_needs`, the jobs that generate a matrix are run. Otherwise only their cached outputs are used.
    """
    opened = open_sources(sources, str(options["event"]))
    run = opened.evaluate(ResolvedReferences())
    if not run.pending and not any(job.uses and job.unfetched_references for job in run.jobs):
        return run
    project = find_project(cwd)
    settings = replace(load_settings(project, options, cwd=cwd, prefix="--"), cell=(), failed=False)
    return complete_sources(
        opened, ReferenceResolver(settings, with_steps=False), project, run_needs=run_needs
    )
