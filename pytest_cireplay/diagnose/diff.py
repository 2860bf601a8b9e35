"""Compares two jobs, or a job and a replay. A value known for only one side is not reported as a change."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_version

from pytest_cireplay.conventions.values import format_scalar, iter_leaves
from pytest_cireplay.diagnose.diff_steps import compare_job_steps
from pytest_cireplay.diagnose.mentions import compute_mention_rank, find_first_match_index
from pytest_cireplay.model.ci import Cell, Job, Package
from pytest_cireplay.model.diff import Change, Diff
from pytest_cireplay.model.plan import Aspect, Difference
from pytest_cireplay.model.result import Result

Side = Cell | Result  # a CI job, or a replay's result from a report
_Key = tuple[Aspect, str | None]  # identifies a fact, such as ("image", "digest")
_Facts = dict[_Key, str | None]

_ASPECT_ORDER = ("python", "package", "index", "os", "arch", "accelerator", "image", "commit", "step", "env")
# These are preinstalled in an environment, so an installer's output may not list them.
_PREINSTALLED = ("pip", "setuptools", "wheel")


def compare_sides(old: Side, new: Side) -> Diff:
    """Return the changes from `old` to `new`, starting with those that the failure mentions."""
    failure_texts = _list_failure_texts(new) or _list_failure_texts(old)
    changes, unknown = _compare_facts(_collect_facts(old), _collect_facts(new))
    if _get_packages(old) and _get_packages(new):
        changes += _compare_packages(old, new, failure_texts)
    else:
        unknown.append("packages")
    if isinstance(old, Cell) and isinstance(new, Cell):
        changes += _compare_matrix_values(old, new)
        if old.ci and new.ci:
            changes += compare_job_steps(old.ci, new.ci)
    else:
        changes += _compare_differences(old, new)
        unknown = [name for name in unknown if name in ("python", "packages")]
    return Diff(
        changes=_sort_changes(changes, failure_texts),
        failure=failure_texts[0].partition("\n")[0] if failure_texts else None,
        unknown=tuple(unknown),
    )


def _collect_facts(side: Side) -> _Facts:
    """Return the platform and commit of `side`. An unknown value is None."""
    if isinstance(side, Result):
        return {("python", None): side.python}
    job = side.ci or Job(evidence="sibling", source="")
    image = job.image or side.image
    if not image and job.evidence == "log" and job.runner_image:
        image = "no container"  # A complete log would have named the container.
    return {
        ("python", None): job.python or side.python,
        ("os", None): job.os or side.os,
        ("arch", None): job.arch or side.arch,
        ("accelerator", None): side.accelerator_label or None,
        ("image", None): image,
        ("image", "digest"): job.image_digest,
        ("image", "runner"): job.runner_image,
        ("image", "runner type"): job.runner,
        ("image", "services"): ", ".join(job.services) or None,
        ("commit", None): job.commit,
        ("commit", "repository"): job.repository,
    }


def _compare_facts(old: _Facts, new: _Facts) -> tuple[list[Change], list[str]]:
    """Return the facts that changed, and the names of those known for only one side."""
    changes, unknown = [], []
    for key in old | new:
        aspect, name = key
        before, after = old.get(key), new.get(key)
        if before and after:
            if not _are_equivalent(key, before, after):
                changes.append(Change(aspect=aspect, name=name, old=before, new=after))
        elif before or after:
            unknown.append(f"{aspect} {name}" if name else aspect)
    return changes, unknown


def _are_equivalent(key: _Key, first: str, second: str) -> bool:
    """Return whether two values may be equal. One may be less precise: 3.12 for 3.12.4, or a short hash."""
    short, long = sorted((first, second), key=len)
    if key == ("python", None):
        return short in (long, re.sub(r"(\d+\.\d+)\.\d+", r"\1", long))
    if key == ("commit", None):
        return long.startswith(short)
    return short == long


def _get_packages(side: Side) -> Mapping[str, Package]:
    if isinstance(side, Result):
        return {name: Package(name=name, version=version) for name, version in side.packages.items()}
    return side.ci.packages if side.ci else {}


def _compare_packages(old: Side, new: Side, failure_texts: Sequence[str]) -> Iterator[Change]:
    old_items, new_items = _get_packages(old), _get_packages(new)
    are_both_jobs = isinstance(old, Cell) and isinstance(new, Cell)
    for name in sorted({*old_items, *new_items}):
        before, after = old_items.get(name), new_items.get(name)
        if before and after:
            if canonicalize_version(before.version) != canonicalize_version(after.version):
                yield Change(aspect="package", name=name, old=before.version, new=after.version)
            elif are_both_jobs:
                yield from _compare_origins(name, before, after)
            continue
        # A report lists every installed package, but a log only those that an installer printed.
        side_without_package = new if before else old
        may_be_unlisted = (
            name in _PREINSTALLED and isinstance(side_without_package, Cell) and not are_both_jobs
        )
        if not may_be_unlisted or compute_mention_rank(name, failure_texts) < len(failure_texts):
            yield Change(aspect="package", name=name, old=_get_version(before), new=_get_version(after))


def _get_version(package: Package | None) -> str | None:
    return package.version if package else None


def _compare_origins(name: str, before: Package, after: Package) -> Iterator[Change]:
    """Yield a Change if one version of a package came from another git commit or another index."""
    if "git" in (before.origin, after.origin) and before.url != after.url:
        yield Change(
            aspect="package",
            name=name,
            old=_format_version_and_origin(before),
            new=_format_version_and_origin(after),
        )
    elif before.index and after.index and before.index != after.index:
        yield Change(aspect="index", name=name, old=before.index, new=after.index)


def _format_version_and_origin(package: Package) -> str:
    return f"{package.version} from {package.url}" if package.origin == "git" else package.version


def _compare_matrix_values(old: Cell, new: Cell) -> Iterator[Change]:
    """Yield the changed matrix values, except the Python version, which is compared separately."""
    new_items = _flatten_matrix_values(new)
    for key, before in _flatten_matrix_values(old).items():
        is_python_version = bool(before) and (old.python or "").startswith(before)
        if key in new_items and new_items[key] != before and not is_python_version:
            yield Change(aspect="env", name=f"matrix.{key}", old=before, new=new_items[key])


def _flatten_matrix_values(cell: Cell) -> dict[str, str]:
    return {".".join(map(str, path)): format_scalar(value) for path, value in iter_leaves(cell.values)}


def _compare_differences(old: Side, new: Side) -> Iterator[Change]:
    """Yield the changes that a report shows only as its Differences from CI: image, commit and steps."""
    old_items, new_items = _index_differences(old), _index_differences(new)
    for key, difference in (old_items | new_items).items():
        before = old_items[key].local if key in old_items else _collect_facts(old).get(key) or difference.ci
        after = new_items[key].local if key in new_items else _collect_facts(new).get(key) or difference.ci
        if before != after:
            yield Change(aspect=difference.aspect, name=difference.name, old=before, new=after)


def _index_differences(side: Side) -> dict[_Key, Difference]:
    if isinstance(side, Cell):
        return {}
    return {
        (difference.aspect, difference.name): difference
        for difference in side.differences
        if difference.aspect not in ("python", "package")  # These are compared separately.
    }


def _list_failure_texts(side: Side) -> list[str]:
    """Return the texts that describe the failure of `side`, the most specific first."""
    texts: list[str | None] = []
    if isinstance(side, Result) and side.failed:
        messages = _join_lines(test.message for test in side.failed_tests)
        tracebacks = _join_lines(test.traceback for test in side.failed_tests)
        texts = [messages or side.reason, tracebacks, side.output]
    elif isinstance(side, Cell) and side.ci and side.outcome != "success":
        job = side.ci
        messages = _join_lines(test.message for test in job.failed_tests)
        texts = [job.cause, messages, job.traceback, "\n".join(job.captured_lines)]
    return [text for text in texts if text]


def _join_lines(texts: Iterable[str | None]) -> str:
    return "\n".join(filter(None, texts))


def _sort_changes(changes: Sequence[Change], failure_texts: Sequence[str]) -> tuple[Change, ...]:
    """Return the distinct `changes`. Those that `failure_texts` mention are marked, and come first."""
    ranks = {change: _rank_change(change, failure_texts) for change in changes}
    ordered = sorted(ranks, key=lambda change: (ranks[change], _ASPECT_ORDER.index(change.aspect)))
    return tuple(replace(change, mentioned=ranks[change] < len(failure_texts)) for change in ordered)


def _rank_change(change: Change, failure_texts: Sequence[str]) -> int:
    """Return the index of the first of `failure_texts` that mentions `change`, or else their count."""
    if change.name and change.aspect == "package":
        return compute_mention_rank(change.name, failure_texts)
    if change.name and change.aspect == "env":
        return find_first_match_index(re.compile(rf"\b{re.escape(change.name)}\b"), failure_texts)
    return len(failure_texts)
