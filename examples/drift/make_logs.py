"""Writes logs/: real runs of pip and pytest as of two dates, in the form of a GitHub Actions log.

Run it in this directory, on Python 3.11, with pip 26 or later: `python make_logs.py`.
"""

import os
import platform
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

DATES = {"green": "2023-03-01", "red": "2024-01-15"}
WORKSPACE = "/home/runner/work/greeter/greeter"
TOOL_CACHE = f"/opt/hostedtoolcache/Python/{platform.python_version()}/x64"


def step(script, argv, env):
    done = subprocess.run(argv, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    lines = [f"##[group]Run {script}", script, "shell: /usr/bin/bash -e {0}", "##[endgroup]"]
    ending = [f"##[error]Process completed with exit code {done.returncode}."] if done.returncode else []
    return [*lines, *done.stdout.splitlines(), *ending]


def job(date, directory):
    venv.create(directory, symlinks=True)
    python = f"{directory}/bin/python"
    env = {name: value for name, value in os.environ.items() if name not in ("PIP_FIND_LINKS", "COLUMNS")}
    env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_CACHE_DIR": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--progress-bar=off"]
    pip += [f"--uploaded-prior-to={date}T00:00:00Z", "-r", "requirements.txt", "pytest"]
    lines = [
        "Complete job name: test",
        "##[group]Run actions/setup-python@v4",
        "##[endgroup]",
        f"Successfully set up CPython ({platform.python_version()})",
        *step("pip install -r requirements.txt pytest", pip, env),
        *step("python -m pytest", [python, "-m", "pytest", "-p", "no:cacheprovider"], env),
        "Cleaning up orphan processes",
    ]
    text = "".join(f"{date}T00:00:00.0000000Z {line}\n" for line in lines)
    for ours in (directory, sys.base_prefix):
        text = text.replace(ours, TOOL_CACHE)
    return text.replace(str(Path.cwd()), WORKSPACE)


for name, date in DATES.items():
    with tempfile.TemporaryDirectory() as directory:
        Path("logs", f"{name}.log").write_text(job(date, directory), encoding="utf-8")
