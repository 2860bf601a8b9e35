"""Selects the build of torch for a bare matrix's cell, by the cell's accelerator."""

import re
import shlex
from itertools import pairwise

from pytest_cireplay import requirements
from pytest_cireplay.conventions.pytorch import builds
from pytest_cireplay.conventions.pytorch.names import format_index_directory
from pytest_cireplay.model.plan import Difference, PlannedStep
from pytest_cireplay.plan.bare import UV_PIP_INSTALL
from pytest_cireplay.plan.draft import Draft, Tree
from pytest_cireplay.plan.install_targets import find_targets

# These packages have one build per accelerator, and their builds must match.
_PACKAGES = ("torch", "torchvision", "torchaudio")
_QUOTED_TORCH = re.compile(r"""["']torch\b(?![.-])""")

# With the constraint, a later conflict is an error. Without it, uv would install the default build.
_CONSTRAIN_BUILD = f"""\
"$CIREPLAY_UV" pip list --quiet --python "$(command -v python)" --format freeze |
  grep -E '^({"|".join(_PACKAGES)})==' > "$RUNNER_TEMP/torch-constraints.txt"
echo "UV_CONSTRAINT=$RUNNER_TEMP/torch-constraints.txt" >> "$GITHUB_ENV\""""


def list_torch_requirements(draft: Draft) -> list[str]:
    """Return the requirements on torch and its companion packages, or [] if the project declares none."""
    declared = [
        line for line in _list_declared_lines(draft) if requirements.get_requirement_name(line) in _PACKAGES
    ]
    return list(dict.fromkeys(["torch", *declared])) if declared else []


def _list_declared_lines(draft: Draft) -> list[str]:
    """Return the default install's direct requirements. The list may also contain options and comments."""
    tree, targets = draft.tree, find_targets(draft, for_tests=True)
    metadata = tree.metadata
    lines = [*(metadata.dependencies or ()), *targets.arguments, *metadata.build_requirements]
    for extra in targets.extras:
        lines += metadata.extras.get(extra, ())
    files = []
    for option, value in pairwise(targets.arguments):
        if option == "-r":
            files.append(value)
        elif option == "--group":
            lines += map(str, metadata.pyproject["dependency-groups"].get(value, ()))
    if metadata.dependencies is None:  # The dependencies are dynamic, so search the usual files.
        files += ["setup.cfg", "requirements.txt"]
        lines += metadata.pyproject.get("tool", {}).get("poetry", {}).get("dependencies", ())
        if _QUOTED_TORCH.search(_read_file(tree, "setup.py")):
            lines.append("torch")
    for file in files:
        lines += [line.partition(" #")[0].strip() for line in _read_file(tree, file).splitlines()]
    return lines


def _read_file(tree: Tree, name: str) -> str:
    return (tree.directory / name).read_text("utf-8-sig", "replace") if tree.contains(name) else ""


def create_torch_steps(draft: Draft, torch_requirements: list[str]) -> list[PlannedStep]:
    """Return the step that installs the accelerator's build, or no step if the cell names no version."""
    cell = draft.cell
    directory = format_index_directory(cell.accelerator or "cpu", cell.accelerator_version or "")
    if directory is None:
        why = "the cell names no version of its accelerator. Write one such as cu126 or rocm6.3"
        draft.differences.append(
            Difference(aspect="package", name="torch", ci=cell.accelerator, local="default build", why=why)
        )
        return []
    index_url = builds.get_index_url(cell, default_channel="release")
    arguments = [*torch_requirements, "--index-url", index_url]
    if "/nightly/" in index_url:
        arguments.append("--pre")
    script = f"{UV_PIP_INSTALL} {shlex.join(arguments)}\n{_CONSTRAIN_BUILD}"
    return [draft.create_step(f"Install torch for {directory}", script)]


def is_built_against_torch(tree: Tree) -> bool:
    """Return whether torch is a build requirement of the project."""
    return "torch" in map(requirements.get_requirement_name, tree.metadata.build_requirements)
