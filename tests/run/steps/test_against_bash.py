"""Each job is run by plain bash and by cireplay. The outcomes and the installed packages must match."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.project import PYTHON

pytestmark = pytest.mark.sandbox

PROJECT = (
    '[project]\nname = "widget"\nversion = "1"\ndependencies = ["gadget>=1"]\n[tool.uv]\npackage = false\n'
)
FILES = {
    "pyproject.toml": PROJECT,
    "gadget.txt": "gadget",
    "hashes.txt": f"gadget==1.0 --hash=sha256:{'0' * 64}",
    "old.txt": "gadget<2",
    "sorted.txt": "b\na\n",
    "uv.lock": 'version = 1\nrequires-python = ">=3.8"\n',
}
IMPORTS = "python -c 'import gadget'"
# Each job's steps, whether it passes, and the packages that it ends with.
JOBS = {
    "a constraint file": (["pip install -r gadget.txt -c old.txt", IMPORTS], True, {"gadget": "1.0"}),
    "no dependencies": (["pip install --no-deps needy", IMPORTS], False, {"needy": "1.0"}),
    "only binaries": (["pip install --only-binary :all: --no-index gadget", IMPORTS], False, {}),
    "a wrong hash": (["pip install --require-hashes -r hashes.txt", IMPORTS], False, {}),
    "a variable of pip's": (
        ["echo PIP_NO_DEPS=1 >> $GITHUB_ENV", "pip install needy", IMPORTS],
        False,
        {"needy": "1.0"},
    ),
    "a second environment": (
        [
            "pip install gadget",
            "python -m venv --without-pip $RUNNER_TEMP/v\necho $RUNNER_TEMP/v/bin >> $GITHUB_PATH",
            IMPORTS,
        ],
        False,
        {},
    ),
    "uv pip sync": (
        ["uv venv -q\nuv pip install needy\nuv pip sync old.txt", ".venv/bin/python -c 'import needy'"],
        False,
        {"gadget": "1.0"},
    ),
    "the lowest versions": (
        [
            "rm uv.lock\nuv venv -q\nuv pip install --resolution lowest-direct -r pyproject.toml",
            f".venv/bin/{IMPORTS}",
        ],
        True,
        {"gadget": "1.0"},
    ),
    "a stale lock": (["uv sync --locked", IMPORTS], False, {}),
    "a function and a loop": (
        ['get() { pip install "$1"; }\nfor name in needy; do get $name; done', IMPORTS],
        True,
        {"gadget": "2.0", "needy": "1.0"},
    ),
    "a generated file": (["sort -o sorted.txt sorted.txt", "git diff --exit-code"], False, {}),
    "no pipefail": (["false | cat", "pip install absent || true"], True, {}),
}
LIST_PACKAGES = (
    "import importlib.metadata as m, json; print(json.dumps({d.name: d.version for d in m.distributions()}))"
)


def run_in_bash(steps, root, env, scratch):
    """Run the steps as a runner does, in a copy of the project and a new environment."""
    copy = shutil.copytree(root, scratch / "widget")
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", scratch / "python"], check=True)
    (scratch / "python/bin/pip").write_text(
        f'#!/bin/sh\nexec {sys.executable} -m pip --python {scratch}/python/bin/python "$@"\n'
    )
    (scratch / "python/bin/pip").chmod(0o755)
    (scratch / "python/bin/uv").symlink_to(uv)
    files = {name: scratch / name for name in ("GITHUB_ENV", "GITHUB_PATH")}
    env = {**env, **files, "RUNNER_TEMP": scratch, "PATH": f"{scratch}/python/bin:{os.defpath}"}
    for step in steps:
        for file in files.values():
            file.write_text("")
        code = subprocess.run(["bash", "-e", "-c", step], cwd=copy, env=env).returncode
        env |= dict(line.split("=", 1) for line in files["GITHUB_ENV"].read_text().splitlines())
        env["PATH"] = ":".join([*files["GITHUB_PATH"].read_text().splitlines(), env["PATH"]])
        if code:
            break
    python = ".venv/bin/python" if (copy / ".venv").exists() else "python"
    listing = subprocess.run(
        [python, "-c", LIST_PACKAGES], cwd=copy, env=env, capture_output=True, check=True
    )
    return code, json.loads(listing.stdout)


def exclude_seed_packages(packages):
    return {name: version for name, version in packages.items() if name not in ("pip", "setuptools")}


@pytest.mark.parametrize(("steps", "passes", "packages"), JOBS.values(), ids=JOBS)
def test_job_outcome_and_packages_match_plain_bash(project, index, tmp_path, steps, passes, packages):
    for version in ("1.0", "2.0"):
        index.add("gadget", version, files={"gadget.py": ""})
    index.add("needy", "1.0", files={"needy.py": ""}, requires=["gadget"])
    project.env |= {"PIP_INDEX_URL": index.url, "UV_DEFAULT_INDEX": index.url, "PIP_CONFIG_FILE": os.devnull}
    setup = [
        {"uses": "actions/setup-python@v5", "with": {"python-version": PYTHON}},
        {"uses": "astral-sh/setup-uv@v6"},
    ]
    project.write(FILES).workflow(*setup, *steps).commit()
    (tmp_path / "plain").mkdir()

    code, installed = run_in_bash(steps, project.root, project.env, tmp_path / "plain")
    result = project.run()

    assert (code == 0, exclude_seed_packages(installed)) == (passes, packages)
    assert (result.cell["outcome"], exclude_seed_packages(result.cell["packages"])) == (
        "passed" if passes else "failed",
        packages,
    ), result.text
    assert (f"exit code {code}" in result.cell["reason"]) == (not passes)
