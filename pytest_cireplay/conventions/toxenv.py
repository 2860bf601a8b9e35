"""Names and describes a cell as a tox environment, for the tox backend, the plugin and the export."""

import re
from collections.abc import Sequence

from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.text import to_one_line

LABEL = "ci"

_PYTHON_FACTOR = re.compile(r"(?!py$)(?:py|pypy|cpython|jython|graalpy|rustpython|ironpython)(?:\d+t?d?)?")


def build_environment_names(plans: Sequence[ReplayPlan]) -> list[str]:
    """Return a name for each cell's environment, which no other cell has.

    It is the cell's id with underscores for dots, since tox would read `2.1-3.11` as two Pythons.
    """
    names = []
    # In lower case: each name is also a directory, and the file system may ignore case.
    used: set[str] = set()
    for plan in plans:
        factors = re.sub(r"[^\w-]", "_", plan.cell.id).split("-")
        stem = "-".join(filter(None, factors))
        if stem == "ALL":  # tox reserves this name.
            stem = f"{LABEL}-{stem}"
        name, number = stem, 1
        while name.lower() in used:
            number += 1
            name = f"{stem}-{number}"
        names.append(name)
        used.add(name.lower())
    return names


def escape_python_factors(name: str, python: str | None) -> str:
    """Escape each factor of `name` that tox would parse as a Python version other than `python`."""
    factors = name.split("-")
    python_factors = [factor for factor in factors if _PYTHON_FACTOR.fullmatch(factor)]
    allowed_factors = [
        command.replace("python", "py").replace(".", "") for command in list_base_pythons(python)
    ]
    if len(python_factors) == 1 and python_factors[0] in allowed_factors:
        return name
    return "-".join(f"{factor}_" if factor in python_factors else factor for factor in factors)


def list_base_pythons(python: str | None) -> list[str]:
    """Return tox's `base_python` for the version `python`, such as ["python3.12.4", "python3.12"].

    All entries have the same minor version. The list is empty if `python` is not a version.
    """
    found = re.match(r"(pypy|graalpy)?-?(\d+(?:\.\d+)?)(\.\d+)?", python or "3")
    if found is None:
        return []
    implementation, minor, patch = found[1] or "python", found[2], found[3]
    suffix = "t" if re.search(r"[\dx]t(?:-dev)?$", python or "") else ""
    any_patch = f"{implementation}{minor}{suffix}"
    if patch:
        return [f"{implementation}{minor}{patch}{suffix}", any_patch]
    return [any_patch]


def format_description(plan: ReplayPlan) -> str:
    """Return the line that `tox list` shows for a cell."""
    if plan.skip:
        return to_one_line(f"skipped: {plan.skip.message}")
    if plan.error:
        return to_one_line(f"cannot be built: {plan.error}")
    cell = plan.cell
    facts = [f"CI's {cell.id}", plan.python and f"Python {plan.python}", cell.os, cell.accelerator_label]
    if cell.outcome == "failure":
        facts.append("failed in CI")
    return to_one_line(", ".join(filter(None, facts)))


def build_virtualenv_settings(python: str | None) -> dict[str, object]:
    """Return the settings of an environment in which tox itself installs nothing, whatever its plugins."""
    return {"runner": "virtualenv", "base_python": list_base_pythons(python), "skip_install": True}
