"""Draws replay.svg: what `cireplay` prints on examples/quickstart after a red run.

The replay is real. GitHub is the tests' stand-in, with a made-up run. Run this after the output changes.
"""

import io
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "tests"))

from support import joblogs  # noqa: E402
from support.github import GitHub, serve_github  # noqa: E402
from support.logs import WORKSPACE, Step, build_job_log  # noqa: E402
from support.project import Project, build_user_environment  # noqa: E402

FAILURE = "tests/test_stamps.py::test_zulu - ValueError: Invalid isoformat string: '2025-07-02T08:00:00Z'"


def push_red_run(project: Project, github: GitHub) -> None:
    shutil.copytree(ROOT / "examples" / "quickstart", project.root, dirs_exist_ok=True)
    commit = project.commit()
    project.git("switch", "-qc", "utc-stamps")
    project.git("remote", "add", "origin", "git@github.com:acme/widget.git")
    github.add_run(8812, "failure", commit=commit, branch="utc-stamps")
    for python in ("3.10", "3.11", "3.12"):
        for runner in ("ubuntu-latest", "macos-latest"):
            name, failures = f"test ({python}, {runner})", [FAILURE] if python == "3.10" else []
            output = joblogs.format_pytest_session(*failures, python=f"{python}.18", root=WORKSPACE)
            steps = (Step("pip install . pytest"), Step("pytest --tb=short", output, failed=bool(failures)))
            log = build_job_log(*steps, python=f"{python}.18", name=name, commit=commit, setup=True)
            log = log.replace("Z Ubuntu\n", "Z macOS\n") if "macos" in runner else log
            github.add_job(name, "failure" if failures else "success", run=8812, log=log, labels=[runner])


def printed(project: Project) -> Text:
    """Return what stays on a terminal of 80 columns. The display of progress does not."""
    chunks = []
    with project.run_in_terminal(env={"COLUMNS": "80"}) as (terminal, _):
        try:
            while chunk := os.read(terminal.fileno(), 4096):
                chunks.append(chunk)
        except OSError:
            pass  # Linux says so when the other side has closed.
    text = b"".join(chunks).decode().replace("\r\n", "\n")
    return Text.from_ansi(re.sub(r"\x1b\[\?25l.*\x1b\[\?25h(?:\r|\x1b\[1A|\x1b\[2K)*", "", text, flags=re.S))


def main() -> None:
    console = Console(record=True, width=80, file=io.StringIO())
    with tempfile.TemporaryDirectory() as folder, serve_github() as github:
        home = Path(folder)
        project = Project(home / "widget", build_user_environment(home / "cache", home / "uv") | github.env)
        push_red_run(project, github)
        console.print(Text("$ cireplay", "bold"), printed(project), sep="\n", end="")
    svg = console.export_svg(title="cireplay", theme=MONOKAI, unique_id="replay")
    # An image on GitHub may not load fonts.
    svg = re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    Path(__file__).with_name("replay.svg").write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    main()
