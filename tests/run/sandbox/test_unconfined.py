"""Without a sandbox or an engine, generated steps run, and CI's scripts run only with the user's consent."""

import os

import pytest
from support.machines import posix_only, simulate_missing_sandbox
from support.project import PYPROJECT
from support.waiting import read_until

pytestmark = posix_only


@pytest.fixture(autouse=True)
def no_sandbox(project, tmp_path):
    project.env |= simulate_missing_sandbox(tmp_path / "bin")


def test_bare_matrix_runs_and_is_reported_as_unconfined(project, tmp_path):
    project.env["CIREPLAY_CACHE_DIR"] = str(tmp_path / "a cache")
    test = """
        import os, widget
        def test_a():
            assert "GITHUB_TOKEN" not in os.environ and "a cache" in os.environ["HOME"]
            open("link", "w").close()
            assert widget.VALUE == 1
    """
    project.write(
        {"pyproject.toml": PYPROJECT, "widget.py": "VALUE = 1", "test_a.py": test, "../mine": "mine"}
    )
    (project.root / "link").symlink_to(tmp_path / "mine")
    result = project.matrix().replay(env={"GITHUB_TOKEN": "secret"})
    assert result.cell["outcome"] == "passed", result.text
    assert [difference["local"] for difference in result.differences("image")] == ["unconfined"]
    assert "unconfined" in result.out
    assert (tmp_path / "mine").read_text() == "mine"
    warm = project.write({"widget.py": "VALUE = 2"}).replay()
    assert warm.cell["tests"][0]["message"].startswith("assert 2 == 1")
    assert warm.cell["environment_age"] is not None


def test_ci_scripts_run_only_with_option_or_confirmation(project, tmp_path):
    marker = tmp_path / "marker"
    project.workflow("echo " + "long " * 100, f"touch {marker}")
    result = project.write({"pyproject.toml": "[tool.cireplay]\nrun-steps = true"}).run()
    assert (result.cell["outcome"], marker.exists()) == ("error", False)
    assert all(
        text in result.cell["reason"] for text in ("an engine", "Operation not permitted", "--ci-run-steps")
    )

    (project.root / "pyproject.toml").unlink()
    assert (project.run("--ci-run-steps").cell["outcome"], marker.exists()) == ("passed", True)

    marker.unlink()
    for answer, code in ((b"n\n", 1), (b"y\n", 0)):
        with project.run_in_terminal("run", "ci.yml") as (terminal, process):
            assert f"touch {marker}".encode() in read_until(terminal, b"[y/N]")
            terminal.write(answer)
            read_until(terminal, b"1 passed" if code == 0 else b"--ci-run-steps")
            assert (process.wait(60), marker.exists()) == (code, code == 0)


@pytest.mark.docker
def test_ci_scripts_run_in_container_if_engine_is_available(project, image):
    project.workflow("test -f /.dockerenv")
    engine = {"DOCKER_HOST": os.environ.get("DOCKER_HOST")}
    result = project.run(f"--ci-image=buildpack-deps:*={image}", "--ci-network=none", env=engine)
    assert (result.cell["backend"], result.cell["outcome"]) == ("docker", "passed")
