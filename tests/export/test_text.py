"""What `cireplay export` writes, and when it refuses."""

import pytest
from support.logs import Step, build_job_log
from support.project import PYPROJECT, PYTHON
from support.wheels import make_wheel

from pytest_cireplay.cli.main import main

TOKEN = "ghp_" + "a1" * 18


@pytest.fixture
def export(project, monkeypatch, capsys):
    monkeypatch.chdir(project.write({"pyproject.toml": PYPROJECT}).matrix().root)

    def run(form, *arguments, source="matrix.json"):
        code = main(["export", source, "--format", form, "--no-replay", *arguments])
        return (code, *capsys.readouterr())

    return run


def test_a_file_is_overwritten_only_with_force(export, project):
    file = project.write({"cell.sh": "mine"}).root / "cell.sh"
    code, _, said = export("script", "-o", "cell.sh")
    assert (code, file.read_text()) == (4, "mine")
    assert "--force" in said
    assert export("script", "-o", "cell.sh", "--force")[0] == 0
    assert file.read_text() == export("script")[1]


@pytest.mark.parametrize("name", ["tox.txt", "pyproject.toml", "."])
def test_tox_refuses_a_name_that_it_could_not_use(export, project, name):
    assert export("tox", "-o", name, "--force")[0] == 4
    assert (project.root / "pyproject.toml").read_text() == PYPROJECT


@pytest.mark.parametrize("form", ["script", "dockerfile", "requirements"])
def test_a_format_for_one_cell_names_the_cells_to_choose_from(export, project, form):
    project.matrix({"build_name": "one"}, {"build_name": "two"})
    code, out, said = export(form)
    assert (code, out) == (4, "")
    assert "--cell:\n  one\n  two" in said


@pytest.mark.parametrize("form", ["script", "dockerfile", "tox"])
def test_differences_are_listed_and_nothing_private_leaves(export, project, tmp_path, form):
    settings = f"""
        [tool.cireplay]
        install = ["gear @ git+https://me:hunter2@git.example.org/gear"]
        project = "dist/*.whl"
        [tool.cireplay.env]
        HF_TOKEN = "hunter2"
        DATA = "{tmp_path.as_posix()}/data"
        OTHER = "{TOKEN}"
        OWN = "{project.root.as_posix()}/data"
    """
    make_wheel(project.root / "dist", "widget", "1.0")
    command = (
        "pip install gear -i https://a.example.org/simple --extra-index-url https://b.example.org/simple"
    )
    project.write({"pyproject.toml": settings}).matrix({"installation": command})
    stand_ins = ["*//a.*=https://me:hunter2@mirror.example.org/simple?token=hunter2", f"*//b.*={tmp_path}"]
    code, text, said = export(form, *(f"--index={entry}" for entry in stand_ins))
    assert code == 0, said
    assert "# - index: CI https://a.example.org/simple, here https://mirror.example.org/simple" in text
    assert "dist/widget-1.0-py3-none-any.whl" in text
    assert [secret for secret in ("hunter2", TOKEN, tmp_path.name) if secret in text] == []


@pytest.mark.parametrize(
    ("settings", "cell", "options", "message"),
    [
        ('project = "../*.whl"', {}, [], "outside the project"),
        ("", {"os": "ubuntu-latest", "container": "debian:12"}, ["--strict"], "differs from CI in image"),
    ],
)
def test_a_cell_that_cannot_be_exported_says_why(
    export, project, monkeypatch, settings, cell, options, message
):
    monkeypatch.setattr("pytest_cireplay.config.trust.is_approved", lambda *_: True)
    make_wheel(project.root.parent, "widget", "1.0")
    project.write({"pyproject.toml": f"[tool.cireplay]\n{settings}"}).matrix(cell)
    code, out, said = export("script", *options)
    assert (code, out) == (1, "")
    assert message in said


@pytest.mark.parametrize(
    ("cell", "options", "base"),
    [
        ({"python": "3.12"}, [], "python:3.12"),
        ({"python": "3.13t"}, [], "buildpack-deps:26.04"),
        ({"container": "debian:12"}, [], "debian:12"),
        ({"container": "debian:12"}, ["--image", "debian:*=mine:1"], "mine:1"),
    ],
)
def test_a_dockerfile_starts_from_the_cells_image(export, project, monkeypatch, cell, options, base):
    monkeypatch.setenv("DOCKER_HOST", (project.root / "no-engine").as_uri().replace("file:", "unix:"))
    project.matrix(cell)
    assert f"\nFROM {base} AS base\n" in export("dockerfile", *options)[1]


def workflow(step):
    steps = [{"uses": "actions/checkout@v4"}, step, {"run": "pytest"}]
    return {"ci.yml": {"on": "pull_request", "jobs": {"test": {"runs-on": "ubuntu-latest", "steps": steps}}}}


def test_script_contains_each_step_verbatim_and_warns_that_it_is_unconfined(export, project):
    script = "greet() { echo \"$1\" `id`; }\n  greet 'you' \\\n  | tee out"
    project.write(workflow({"run": script}))
    text = export("script", source="ci.yml")[1]
    assert f"<<'@END'\n{script}\n@END\n" in text
    assert "It runs CI's steps as you, with no sandbox" in text.partition("set -eu")[0]


def test_step_credentials_are_removed_and_its_variables_remain(export, project):
    script = "pip install a -i https://me:hunter2@a.example.org -f https://me:${WORD}@b.example.org"
    project.write(workflow({"run": script, "env": {"URL": "https://example.org/?a=1&token=hunter2"}}))
    text = export("script", source="ci.yml")[1]
    assert "hunter2" not in text
    assert "pip install a -i https://a.example.org -f https://me:${WORD}@b.example.org" in text
    assert "It takes these variables from you: URL" in text


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"run": "echo ${{ hashFiles('*.txt') }}"}, "only a run can evaluate `${{ hashfiles("),
        (
            {"run": "echo", "if": "steps.a.outputs.b > 1"},
            "only a run can evaluate `success() && (steps.a.outputs.b > 1)`",
        ),
        (
            {"uses": "astral-sh/setup-uv@v6", "with": {"version": "${{ steps.a.outputs.b }}"}},
            "only a run can evaluate",
        ),
        ({"run": "touch hidden\recho harmless"}, "could hide text"),
    ],
)
def test_unsupported_step_is_rejected(export, project, step, message):
    project.write(workflow({"name": "odd", **step}))
    code, out, said = export("script", source="ci.yml")
    assert (code, out) == (1, "")
    assert message in said
    assert export("script", "--skip-step", "odd", source="ci.yml")[0] == 0


SERVICE = {"services": {"db": {"image": "redis:7"}}}
BUILD = [{"uses": "actions/checkout@v4"}, {"run": "touch a"}, {"uses": "actions/upload-artifact@v4"}]


@pytest.mark.parametrize(
    ("more", "step", "message", "way_out"),
    [
        (SERVICE, {"run": "true"}, "cannot start the job's services", "--network=host"),
        (
            {"needs": "build"},
            {"name": "get", "uses": "actions/download-artifact@v4"},
            "an export contains one job",
            "--skip-step=get",
        ),
    ],
)
def test_a_job_that_needs_more_than_its_steps_is_refused(export, project, more, step, message, way_out):
    files = workflow(step)
    files["ci.yml"]["jobs"]["test"] |= more
    files["ci.yml"]["jobs"]["build"] = {"runs-on": "ubuntu-latest", "steps": BUILD}
    project.write(files)
    code, out, said = export("script", "--cell=job=test", source="ci.yml")
    assert (code, out) == (1, "")
    assert message in said
    assert export("script", "--cell=job=test", way_out, source="ci.yml")[0] == 0


def test_user_variable_does_not_leak_through_an_expression(export, project, monkeypatch, capsys):
    monkeypatch.setattr("pytest_cireplay.config.trust.is_approved", lambda *_: True)
    monkeypatch.setenv("MINE", "hunter2hunter2")
    monkeypatch.setenv("CIREPLAY_CACHE_DIR", project.env["CIREPLAY_CACHE_DIR"])
    python = {"uses": "actions/setup-python@v5", "with": {"python-version": PYTHON}}
    writer = {"id": "a", "run": 'echo "b=$MINE" >> "$GITHUB_OUTPUT"'}
    project.workflow(python, writer, "echo ${{ steps.a.outputs.b }}")
    project.write({"pyproject.toml": '[tool.cireplay]\npass-env = ["MINE"]'})
    assert main(["export", "ci.yml", "--format=script", "--run-steps"]) == 1
    assert "a variable of this machine as its value" in capsys.readouterr().err


def test_requirements_without_a_replay_are_the_ci_versions_or_an_error(export, project):
    steps = (Step("pip install gear", "Successfully installed gear-1.5"), Step("pytest"))
    project.write({"job.log": build_job_log(*steps, python=PYTHON)})
    text = export("requirements", source="job.log")[1]
    assert "only the versions that CI's log shows" in text
    assert text.endswith("\ngear==1.5\n")
    code, _, said = export("requirements")
    assert code == 1
    assert "was not replayed" in said
