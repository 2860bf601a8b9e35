"""Chooses which of CI's packages are pinned to their logged versions."""

import re

from pytest_cireplay.model.ci import Job, Package
from pytest_cireplay.model.plan import Difference
from pytest_cireplay.plan.draft import Draft


def choose_pins(draft: Draft, job: Job) -> list[Package]:
    """Return CI's packages, except for the project and others that CI built from a directory."""
    project_names = {name for name in (draft.tree.metadata.name, job.inputs.get("package-name")) if name}
    project_names |= {f"{name}-nightly" for name in project_names}
    pins = []
    for package in job.packages.values():
        if package.name in project_names or package.origin == "local" or not _is_well_formed(package):
            continue
        if package.origin == "artifact":
            why = "CI installed it from a file, such as an artifact of the run"
            difference = Difference(aspect="package", name=package.name, ci=package.version, why=why)
            draft.differences.append(difference)
        pins.append(package)
    return pins


def _is_well_formed(package: Package) -> bool:
    """Return whether the name and version of `package` are safe to write into a constraints file."""
    return bool(re.fullmatch(r"[a-z0-9][a-z0-9-]* \w[\w.+!-]*", f"{package.name} {package.version}"))
