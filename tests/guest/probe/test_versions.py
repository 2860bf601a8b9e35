"""pip and uv take CI's versions and keep to its date. A version that cannot stand is given up."""

import os

import pytest
from support.logs import Step, build_job_log
from support.project import PYTHON

pytestmark = pytest.mark.sandbox


@pytest.mark.parametrize(
    ("python", "prepare", "install"),
    [
        ("3.8", "pip install pip==22.2.2", "pip install"),  # It does not start on Python 3.12 or later.
        (PYTHON, "pip install 'pip>=26' uv", "pip install"),
        (PYTHON, "pip install uv", "uv pip install --system"),
    ],
    ids=["an old pip", "the newest pip", "a uv that pip installed"],
)
def test_versions_come_from_ci_or_its_date_or_the_user(project, index, python, prepare, install):
    for name in ("held", "hidden", "edited", "gone"):
        for version, date in (("1.0", "2024-01-01"), ("2.0", "2026-01-01"), ("3.0", "2099-01-01")):
            index.add(f"cireplay-{name}", version, uploaded=date)
    for version in ("900.0", "901.0"):  # Before 3.12, the cell's Python has a setuptools already.
        index.add("setuptools", version, uploaded="2024-01-01")
    wanted = "cireplay-held\ncireplay-hidden\ncireplay-edited>=2\ncireplay-gone\nsetuptools"
    seen = "Successfully installed cireplay-held-1.0 cireplay-edited-1.0 cireplay-gone-1.5 setuptools-900.0"
    steps = (
        Step(prepare),
        Step(f"{install} -r wanted.txt --index-url https://example.org/simple", seen),
        Step("true"),
    )
    project.write({"wanted.txt": wanted, "job.log": build_job_log(*steps, python=python, setup=True)})
    project.env |= {"PIP_CONFIG_FILE": os.devnull}

    ran = project.run("--index", f"https://example.org/*={index.url}", source="job.log")

    versions = {
        name.removeprefix("cireplay-"): version
        for name, version in ran.cell["packages"].items()
        if "cireplay" in name
    }
    assert versions == {"held": "1.0", "hidden": "2.0", "edited": "2.0", "gone": "2.0"}, ran.text
    assert ran.cell["packages"]["setuptools"] == "900.0"
    assert {found["name"] for found in ran.differences("package")} - {None} == {
        "cireplay-edited",
        "cireplay-gone",
    }


def test_the_date_holds_in_the_isolated_build_of_a_pip_that_starts_from_a_zip(project):
    system = '[build-system]\nrequires = ["iniconfig"]\nbuild-backend = "own"\nbackend-path = ["."]'
    own = "import importlib.metadata as m\nraise SystemExit('built with ' + m.version('iniconfig'))"
    log = build_job_log(Step("pip install ."), python="3.9", date="2022-03-22", setup=True)
    project.write({"pyproject.toml": system, "own.py": own, "job.log": log})
    assert "built with 1.1.1" in project.run(source="job.log").cell["output"]
