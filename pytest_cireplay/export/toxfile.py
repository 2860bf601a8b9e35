"""Writes cells as a tox.toml or a tox.ini that plain tox runs. Each environment runs its cell's script."""

import json
import re
import shlex
from collections.abc import Sequence

from pytest_cireplay.conventions import toxenv
from pytest_cireplay.export.cell import Export
from pytest_cireplay.export.comments import NO_SANDBOX_WARNING, format_comment, format_heading
from pytest_cireplay.export.script import format_cell_section, format_prelude
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.project import Project

_PLATFORMS = {"linux": "linux", "macos": "darwin", "windows": "win32"}
_POSARGS = "{posargs}"
_SHARED = "every cell"
_USAGE = "# From the project's root: tox -c THIS_FILE [-e CELL] [-- PYTEST_ARGS]"
_SCRIPTS = "# Each environment runs the first part of the shell script below, then its own. Keep them here."
# tox applies substitutions to every value, so the script is stored in comments. This program extracts it.
_START = (
    "import os, sys; from pathlib import Path; "
    "name, root, here, file, script, *arguments = sys.argv[1:]; "
    "text = Path(root, Path(file).name).read_text('utf-8'); "
    "line = chr(10); mark = line + chr(35); "
    "parts = [part.rstrip(line).split(mark + '| ') for part in text.split(mark + '> ')[1:]]; "
    f"lines = [each for part in parts if part[0] in (name, '{_SHARED}') for each in part[1:]]; "
    "Path(script).write_text(line.join(lines) + line, 'utf-8'); "
    "os.environ.update(CIREPLAY_START=here); "
    "os.environ.setdefault('PYTHON', sys.executable); "
    "os.execvp('sh', ['sh', script, *arguments])"
)


def render_tox_file(exports: Sequence[Export], project: Project, *, ini: bool) -> str:
    """Return the file, in either of tox's syntaxes."""
    names = toxenv.build_environment_names([export.plan for export in exports])
    cells = {}
    for name, export in zip(names, exports, strict=True):
        cells[toxenv.escape_python_factors(name, export.plan.python)] = export
    defaults = [name for name, export in cells.items() if not _runs_only_if_named(export.plan)]

    format_entry = _format_ini_entry if ini else _format_toml_entry
    lines = [_USAGE, *format_comment(NO_SANDBOX_WARNING)]
    if ini:
        lines.append("[tox]")
    lines += [
        format_entry("env_list", defaults or list(cells)),
        format_entry("skip_missing_interpreters", False),
    ]
    for name, export in cells.items():
        lines += ["", *_format_environment(name, export, ini=ini)]

    lines += ["", _SCRIPTS, *_format_embedded_script(_SHARED, format_prelude())]
    for name, export in cells.items():
        if not (export.plan.skip or export.plan.error):
            lines += _format_embedded_script(name, format_cell_section(export, project))
    return "\n".join(lines) + "\n"


def _format_environment(name: str, export: Export, *, ini: bool) -> list[str]:
    """Return the lines of one cell's section."""
    lines = format_heading(export)
    if _runs_only_if_named(export.plan):
        lines.append("# It needs a GPU, so it runs only when named with -e.")
    lines.append(f"[testenv:{name}]" if ini else f"[env.{name}]")
    format_entry = _format_ini_entry if ini else _format_toml_entry
    return lines + [
        format_entry(key, value) for key, value in _build_settings(name, export.plan).items() if value
    ]


def _format_embedded_script(name: str, text: str) -> list[str]:
    """Return a part of the shell script as the comment lines that `_START` reads back."""
    return [f"#> {name}", *(f"#| {line}" for line in text.removesuffix("\n").split("\n"))]


def _runs_only_if_named(plan: ReplayPlan) -> bool:
    """Return whether the cell needs a GPU that may be absent. tox can skip by OS, but not by GPU."""
    if not plan.cell.needs_gpu or plan.gpus or plan.skip:
        return False
    return not _differs_in(plan, "accelerator")


def _differs_in(plan: ReplayPlan, aspect: str) -> bool:
    return any(difference.aspect == aspect for difference in plan.differences)


def _build_settings(name: str, plan: ReplayPlan) -> dict[str, object]:
    """Return the tox settings of the environment `name`. If `plan` cannot run, they fail or skip it."""
    description = re.sub(r"[{}\[\]\\#]", " ", toxenv.format_description(plan))
    if plan.skip or plan.error:
        why = description.replace(": ", " - ").encode("ascii", "replace").decode()
        return {
            "description": description,
            "skip_install": True,
            "platform": "none" if plan.skip else None,
            "commands": [["python", "-c", "import sys; sys.exit(sys.argv[1])", why]],
        }
    paths = ["{tox_root}", "{env:PWD:.}", "{config_file_path}", "{env_tmp_dir}/replay.sh"]
    return {
        "description": description,
        **toxenv.build_virtualenv_settings(plan.python),
        "platform": None if _differs_in(plan, "os") else _PLATFORMS.get(plan.cell.os or ""),
        "pass_env": ["*"],  # The script has its own list.
        "set_env": _build_pyenv_variable(plan),
        "commands": [["python", "-c", _START, name, *paths, _POSARGS]],
    }


def _build_pyenv_variable(plan: ReplayPlan) -> dict[str, str]:
    """Return the variable that lets tox find a Python that is only an inactive version of pyenv's."""
    minor = re.fullmatch(r"python(3\.\d+t?)", toxenv.list_base_pythons(plan.python)[-1])
    return {"PYENV_VERSION": minor[1]} if minor else {}


def _format_toml_entry(key: str, value: object) -> str:
    return f"{key} = {_format_toml_value(value)}"


def _format_toml_value(value: object) -> str:
    if value == _POSARGS:
        return '{ replace = "posargs", extend = true }'
    if isinstance(value, list):
        return f"[{', '.join(map(_format_toml_value, value))}]"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_format_toml_value(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def _format_ini_entry(key: str, value: object) -> str:
    if isinstance(value, dict):
        value = [f"{name} = {text}" for name, text in value.items()]
    if isinstance(value, list):
        return "\n    ".join([f"{key} =", *map(_format_ini_line, value)])
    if isinstance(value, bool):
        value = str(value).lower()
    return f"{key} = {value}"


def _format_ini_line(item: object) -> str:
    """Return one item of a list. An item that is a list itself is a command."""
    if not isinstance(item, list):
        return str(item)
    return " ".join(word if word == _POSARGS else shlex.quote(word) for word in item)
