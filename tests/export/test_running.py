"""What else of a ReplayPlan an export carries out."""

import re
import sys
from pathlib import Path

import psutil
import pytest
from support.exported import WITHOUT_US, run_command, run_script, run_tox, write_export
from support.logs import Step, build_job_log
from support.project import PYPROJECT, PYTHON
from uv import find_uv_bin

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")


@pytest.mark.slow
def test_a_log_is_replayed_with_its_pins_date_steps_and_failed_tests(project, index):
    for name, version, uploaded in [
        ("cireplay-pinned", "1.0", "2026-01-01"),
        ("cireplay-pinned", "2.0", "2026-02-01"),
        ("cireplay-gone", "1.0", "2026-01-01"),
        ("cireplay-dated", "1.0", "2026-01-01"),
        ("cireplay-dated", "2.0", "2026-12-15"),
    ]:
        index.add(name, version, uploaded=uploaded)
    install = f"pip install --no-compile pytest cireplay-pinned cireplay-gone cireplay-dated --extra-index-url {index.url}"
    failure = "FAILED test_it.py::test_failed - assert 0\n===== 1 failed, 1 passed in 0.01s ====="
    log = build_job_log(
        Step(install, "Successfully installed cireplay-gone-2.0 cireplay-pinned-1.0"),
        Step('echo "MADE=$(echo here)" >> "$GITHUB_ENV"\ntouch made'),
        Step(
            "pytest -s . | cat",
            f"===== test session starts =====\n{failure}",
            failed=True,
            env={"MADE": "in CI"},
        ),
        python=PYTHON,
    )
    tests = """
        import os, cireplay_pinned as pinned, cireplay_gone as gone, cireplay_dated as dated
        def test_failed():
            print("SAW", pinned.VERSION, gone.VERSION, dated.VERSION, os.environ["MADE"], os.path.exists("made"))
        def test_other():
            assert False
    """
    project.write({"job.log": log, "test_it.py": tests})
    file = write_export(
        project, "script", "cell.sh", "--failed", "--run-steps", "--no-replay", source="job.log"
    )
    done = run_script(project, file)
    assert done.code == 1, done.text
    assert "SAW 1.0 1.0 1.0 here True" in done.out
    assert "other versions are used: cireplay-gone==2.0\n" in done.err
    # CI's failed test passes alone. Then the whole step runs, and its pipe hides no failure.
    assert re.findall(r"= (\d.*) in [\d.]+s", done.out) == ["1 passed, 1 deselected", "1 failed, 1 passed"]
    assert not (project.root / "made").exists()


def test_steps_get_a_scratch_home_their_limits_and_nothing_of_the_users(project, tmp_path):
    first = """
        sudo apt-get install -y cireplay-no-such-package
        touch ~/left-at-home
        echo "SAW ${MY_SECRET:-none} $(git rev-list --count HEAD) $(ls *.txt) $TZ"
        sleep 600 & echo "SERVER=$!"
    """
    slow = {"run": "sleep 600", "timeout-minutes": 0.005, "continue-on-error": True}
    project.workflow(first, slow, "exit 7", "echo SAW more; python -m unittest")
    project.write({"deleted.txt": "", "setup.cfg": "", ".gitignore": "ignored.txt"}).commit()
    project.commit()
    project.write({"ignored.txt": "", "new.txt": "", "sub/file": ""})
    (project.root / "deleted.txt").unlink()
    (home := tmp_path / "home").mkdir()
    env = {
        "KEEP": "1",
        "MY_SECRET": "1",
        "TMPDIR": str(tmp_path),
        "HOME": str(home),
        "PYTHON": sys.executable,
    }
    file = write_export(
        project, "script", "cell.sh", "--no-replay", f"--set=python={PYTHON}", source="ci.yml"
    )
    done = run_script(project, file, env=env, cwd="sub")
    assert done.code == 7, done.text
    assert re.findall(r"^SAW.*", done.out, re.MULTILINE) == ["SAW none 1 new.txt UTC"]
    assert "Differs from CI: not run: apt-get install -y cireplay-no-such-package" in done.text
    assert "exit code 124, which CI allows" in done.err
    kept = Path(re.search(r"^Kept (.*)", done.err, re.MULTILINE)[1])
    assert list(tmp_path.rglob("left-at-home")) == [kept / "home/runner/left-at-home"]
    server = int(re.search(r"SERVER=(\d+)", done.out)[1])
    assert not psutil.pid_exists(server) or psutil.Process(server).status() == psutil.STATUS_ZOMBIE


def test_step_that_the_replay_did_not_reach_is_never_skipped(project):
    python = {"uses": "actions/setup-python@v5", "with": {"python-version": PYTHON}}
    last = "python -m unittest ${{ hashFiles('*.txt') }}"
    project.workflow(python, "test -f fixed", "echo SAW the next step", last)
    file = write_export(project, "script", "cell.sh", "--run-steps", source="ci.yml")
    done = run_script(project.write({"fixed": ""}), file)
    assert done.code == 1
    assert "SAW the next step" in done.out
    assert "The steps so far pass now, but only a run can evaluate" in done.err


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["tests/test_it.py::test_passes"], 0, "1 passed, 1 deselected"),
        (["tests/test_it.py", "-k", "nothing"], 5, "No tests ran"),
    ],
)
@pytest.mark.slow
def test_arguments_select_tests_of_the_installed_package(project, tmp_path, arguments, code, said):
    tests = "import widget\nassert 'site-packages' in widget.__file__\ndef test_passes(): pass\ndef test_fails(): 1/0"
    files = {"widget/__init__.py": "", "tests/test_it.py": tests, "tests/test_broken.py": "1/0"}
    project.write({"pyproject.toml": PYPROJECT, **files}).matrix()
    done = run_script(
        project,
        write_export(project, "script", "cell.sh", "--no-replay"),
        *arguments,
        env={"TMPDIR": str(tmp_path)},
    )
    assert done.code == code, done.text
    assert said in done.text
    assert not list(tmp_path.glob("cireplay.*"))


def test_a_script_never_takes_another_python(project):
    file = write_export(project.matrix({"python": "3.99"}), "script", "cell.sh", "--no-replay")
    done = run_script(project, file, env={"PYTHON": sys.executable})
    assert done.code == 1
    assert "No python3.99 here" in done.err


def test_tox_skips_other_systems_and_fails_what_cannot_be_planned(project):
    other = "macos" if sys.platform == "linux" else "ubuntu"
    project.write({"pyproject.toml": PYPROJECT + f'requires-python = ">={PYTHON}"'}).matrix(
        {"build_name": "other", "os": f"{other}-latest"},
        {"build_name": "old", "python": "3.7"},
        {"build_name": "gpu", "runner": "linux.g5.4xlarge.nvidia.gpu", "gpu_arch_type": "cuda"},
    )
    project.env |= {"CUDA_VISIBLE_DEVICES": "-1"}
    file = write_export(project, "tox", "tox.toml")
    assert (
        f"It pins no versions, as the cell was not replayed: needs {other.replace('ubuntu', 'linux')}"
        in file.read_text()
    )
    done = run_tox(project, "-c", file, env=WITHOUT_US)
    assert done.code != 0
    assert "other: SKIP" in done.out
    assert "old: FAIL" in done.out
    assert "does not allow Python 3.7" in done.text
    assert "gpu:" not in done.out


def test_requirements_install_the_versions_that_the_replay_resolved(project, index):
    index.add("cireplay-gear", "1.0")
    project.write({"pyproject.toml": PYPROJECT, "widget.py": ""})
    project.matrix({"installation": f"pip install cireplay-gear --index-url {index.url}"})
    file = write_export(project, "requirements", "requirements.txt", "--index", f"{index.url}={index.url}")
    index.add("cireplay-gear", "2.0")
    target = project.root.parent / "target"
    done = run_command(
        project, find_uv_bin(), "pip", "install", "--python", sys.executable, "--target", target, "-r", file
    )
    assert done.code == 0, done.text
    installed = {path.name for path in target.iterdir()}
    assert {"cireplay_gear-1.0.dist-info", "widget-1.0.dist-info", "pytest"} <= installed
