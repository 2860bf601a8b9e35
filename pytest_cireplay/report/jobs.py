"""Formats jobs for the terminal and as JSON."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from pytest_cireplay.credentials import redact_data
from pytest_cireplay.model.ci import Job, Package, Step
from pytest_cireplay.text import format_count, to_one_line

_MAX_LISTED_TESTS = 10  # without -v


def build_jobs_document(jobs: Sequence[Job]) -> dict[str, Any]:
    """Return the document of `show --json`."""
    return {"schema": 1, "jobs": [redact_data(_build_job_document(job)) for job in jobs]}


def format_jobs(jobs: Sequence[Job], *, verbose: bool = False) -> str:
    """Return the jobs for a terminal."""
    return "\n\n".join(_format_job(job, verbose) for job in jobs)


def _build_job_document(job: Job) -> dict[str, Any]:
    return {
        "name": job.name,
        "cell": job.cell,
        "conclusion": job.conclusion,
        "repository": job.repository,
        "commit": job.commit,
        "parents": list(job.parents),
        "started": _format_time(job.started),
        "finished": _format_time(job.finished),
        "os": job.os,
        "arch": job.arch,
        "python": job.python,
        "image": job.image,
        "image_digest": job.image_digest,
        "packages": {name: package.version for name, package in job.packages.items()},
        "package_sources": {
            name: {"origin": package.origin, "url": package.url, "index": package.index}
            for name, package in job.packages.items()
            if _format_provenance(package)
        },
        "test_command": job.test_command,
        "test_directory": job.test_directory,
        "failed_step": job.failed_step,
        "failed_tests": [test.id for test in job.failed_tests],
        "test_messages": {test.id: test.message for test in job.failed_tests},
        "cause": job.cause,
        "traceback": job.traceback,
        "runner": job.runner,
        "runner_image": job.runner_image,
        "gpu": job.gpu or None,
        "services": list(job.services),
        "workspace": job.workspace,
        "workflow": job.workflow,
        "uses": job.uses,
        "inputs": job.inputs,
        "actions": job.actions,
        "steps": [vars(step) for step in job.steps],
        "url": job.url,
        "source": job.source,
        "evidence": job.evidence,
    }


def _format_time(time: datetime | None) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ") if time else None


def _format_job(job: Job, verbose: bool) -> str:
    lines = [f"{to_one_line(job.name or job.source)}: {job.conclusion or 'conclusion unknown'}"]
    for label, values in _iter_rows(job, verbose):
        for value in filter(None, values):
            lines.append(f"  {label:<14}{to_one_line(value, 300)}")
            label = ""  # Further values are aligned below the first.
    return "\n".join(lines)


def _iter_rows(job: Job, verbose: bool) -> Iterator[tuple[str, Sequence[str | None]]]:
    """Yield each label with its values. Empty values are not shown."""
    yield "cell", [job.cell]
    yield "repository", [job.repository]
    yield "commit", [job.commit, _format_merge(job)]
    yield "started", [_format_time(job.started)]
    yield "runner", [_format_runner(job)]
    yield "image", [job.image, job.image_digest]
    yield "services", job.services
    yield "python", [job.python]
    yield "packages", _format_packages(job, verbose)
    if verbose:
        yield "steps", [_format_step(step) for step in job.steps]
    yield "test command", [job.test_command]
    yield "failed step", [job.failed_step]
    yield "failed tests", _format_failed_tests(job, verbose)
    yield "cause", [job.cause]


def _format_merge(job: Job) -> str | None:
    if len(job.parents) != 2:
        return None
    head, base = job.parents
    return f"merges {head} into {base}"


def _format_runner(job: Job) -> str:
    system = " ".join(filter(None, (job.os, job.arch)))
    facts = [system, job.runner_image or job.runner]
    if job.gpu:
        facts.append("GPU")
    return ", ".join(filter(None, facts))


def _format_failed_tests(job: Job, verbose: bool) -> list[str]:
    ids = [test.id for test in job.failed_tests]
    if verbose or len(ids) <= _MAX_LISTED_TESTS:
        return ids
    return [*ids[:_MAX_LISTED_TESTS], f"and {len(ids) - _MAX_LISTED_TESTS} more (-v lists them)"]


def _format_packages(job: Job, verbose: bool) -> list[str]:
    """Return a line for each package. Without `verbose`, those from an index or conda are only counted."""
    lines = []
    if job.packages and not verbose:
        lines.append(f"{format_count(len(job.packages), 'package')} (-v lists them)")
    for package in job.packages.values():
        if verbose or package.origin not in ("index", "conda"):
            lines.append(f"{package.name} {package.version} {_format_provenance(package)}")
    return lines


def _format_provenance(package: Package) -> str:
    """Return where a package came from, or "" for the default index."""
    location = package.index or package.url
    if location and package.origin in ("git", "url", "index"):
        return f"from {location}"
    if package.origin == "index":
        return ""
    return f"({package.origin})"


def _format_step(step: Step) -> str:
    if step.failed:
        return f"{step.title} (failed)"
    if step.may_fail:
        return f"{step.title} (allowed to fail)"
    return step.title
