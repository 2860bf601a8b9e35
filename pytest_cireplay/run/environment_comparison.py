"""Compares the Python and packages that the tests had with those of CI."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

lazy from packaging.version import InvalidVersion, Version

from pytest_cireplay.conventions.values import format_scalar
from pytest_cireplay.model.plan import Difference, DifferenceReason, ReplayPlan
from pytest_cireplay.requirements import normalize_name
from pytest_cireplay.run.tools.interpreters import PythonRequest
from pytest_cireplay.text import format_count

_PREINSTALLED_PACKAGES = {"pip", "setuptools"}


def compare_python(plan: ReplayPlan, local: str) -> Iterator[Difference]:
    """Yield a Difference unless the tests ran on the cell's Python."""
    ci_version = plan.cell.python
    if ci_version is None:
        return
    expected, actual = PythonRequest.parse(ci_version), PythonRequest.parse(local)
    if replace(actual, release=actual.release[: len(expected.release)]) == expected:
        return
    if plan.existing_python:
        why = "it is the Python of --ci-python"
    elif actual.minor == expected.minor:
        why = "that patch release is unavailable"
    else:
        why = "the job's own steps chose it"
    yield Difference(aspect="python", ci=ci_version, local=local, why=why)


def compare_packages(
    plan: ReplayPlan, packages: Mapping[str, str], explained: Sequence[Difference], project_name: str | None
) -> Iterator[Difference]:
    """Yield a Difference for each of CI's versions that the tests lacked, and one for unknown versions.

    The packages that `explained` names are skipped, and so is `project_name`.
    """
    skipped_names = {difference.name for difference in explained if difference.aspect == "package"}
    for pin in plan.pins:
        local = packages.get(pin.name)
        if pin.name not in skipped_names and not _is_same_version(local, pin.version):
            why = _explain_version_mismatch(plan, local)
            yield Difference(aspect="package", name=pin.name, ci=pin.version, local=local, why=why)

    job = plan.cell.ci
    if job is None:
        yield from _report_unused_axes(plan, packages)
    elif job.evidence != "workflow" and not plan.existing_python:
        accounted_for = {*job.packages, *skipped_names, *_PREINSTALLED_PACKAGES, project_name}
        if unknown_names := sorted(name for name in packages if name not in accounted_for):
            when = f"as of {plan.as_of:%Y-%m-%d}" if plan.as_of else "today"
            count = format_count(len(unknown_names), "package")
            yield Difference(
                aspect="package",
                local=", ".join(f"{name} {packages[name]}" for name in unknown_names),
                why=f"the source lacks CI's version of {count}: resolved {when}",
                reason=DifferenceReason.UNKNOWN_VERSIONS,
            )


def _explain_version_mismatch(plan: ReplayPlan, local: str | None) -> str:
    if plan.existing_python:
        return "it comes from the environment of --ci-python"
    if local is None:
        return "the steps did not install it here"
    return "CI's version is unavailable here, or the working tree requires another"


def _is_same_version(local: str | None, ci_version: str) -> bool:
    if local is None:
        return False
    if local == ci_version:
        return True
    try:
        return Version(local) == Version(ci_version)
    except InvalidVersion:
        return False


def _report_unused_axes(plan: ReplayPlan, packages: Mapping[str, str]) -> Iterator[Difference]:
    """Yield a Difference for each axis of a bare matrix that names a package with another version installed.

    A bare matrix does not say how CI used `numpy: [1.26, 2.0]`, so no step applies the axis.
    """
    for key, value in plan.cell.values.items():
        name, version = normalize_name(key).removesuffix("-version"), format_scalar(value)
        local = packages.get(name)
        if local is None or not re.fullmatch(r"\d[\d.]*", version):
            continue
        if not f"{local.partition('+')[0]}.0.".startswith(f"{version}."):
            why = f'nothing uses this axis. In [tool.cireplay]: install = ["{name}=={{{key}}}.*"]'
            yield Difference(aspect="package", name=name, ci=version, local=local, why=why)
