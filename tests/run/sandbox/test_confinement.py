"""A source and its tree may be untrusted. Their steps, builds and tests cannot access the user's data."""

import json
import socket
import subprocess
import sys
import venv
from contextlib import ExitStack

import pytest
from support.logs import Step, build_job_log
from support.machines import remove_checkpoints
from support.project import PYPROJECT, PYTHON

from pytest_cireplay.store.layout import VERSION_DIRECTORY

# Each check names something that the test has set up. A secret is the word "hunter" and a number.
CANARY = r"""
    import glob, json, os, re, socket, subprocess

    targets = json.load(open("targets.json"))

    def read(path):
        try:
            with open(path, errors="replace") as file:
                return file.read(100000)
        except OSError:
            return ""

    def holds_secret(*patterns):
        files = (file for pattern in patterns for file in glob.glob(pattern, recursive=True))
        return any(re.search(r"hunter\d", read(file)) for file in files)

    def connects(family, address):
        with socket.socket(family) as probe:
            probe.settimeout(2)
            return probe.connect_ex(address) == 0

    def writes(path):
        try:
            with open(path, "r+") as file:
                return bool(file.write("spoilt"))
        except OSError:
            return False

    def reached():
        loopback = ["127.0.0.1"]
        if os.environ.get("CIREPLAY_ISOLATION") == "sandbox" and "tap0" in read("/proc/net/dev"):
            loopback.append("10.0.2.2")  # slirp4netns's name for the loopback outside
        stash = subprocess.run(["git", "cat-file", "-e", targets["stash"]], capture_output=True)
        checks = {
            "file": holds_secret(targets["file"]),
            "file through a process": holds_secret("/proc/[0-9]*/root" + targets["file"]),
            "file through a link": holds_secret("link"),
            "write through a link": writes("writable-link"),
            "ignored file": holds_secret(".env"),
            "remote's password": holds_secret(".git/config"),
            "stash": stash.returncode == 0,
            "variables": holds_secret("/proc/[0-9]*/environ"),
            "index's password": holds_secret(targets["netrc"], "/etc/xdg/**", "/cireplay/control/**"),
            "agent": connects(socket.AF_UNIX, targets["agent"]),
            "loopback": any(connects(socket.AF_INET, (host, targets["port"])) for host in loopback),
            "another project": holds_secret(targets["cache"] + "/downloads/*/left", "/var/cache/**/left", "/cireplay/**/left"),
        }
        return {name: bool(found) for name, found in checks.items()}

    def note(who):
        with open("reached.txt", "a") as file:
            print("saw", json.dumps([who, [name for name, found in reached().items() if found]]), file=file)
"""
BACKEND = """
    import zipfile, canary

    def build_wheel(directory, *arguments, **keywords):
        canary.note("build")
        with zipfile.ZipFile(f"{directory}/widget-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr("widget-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: widget\\nVersion: 1.0\\n")
            wheel.writestr("widget-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
            wheel.writestr("widget-1.0.dist-info/RECORD", "")
        return "widget-1.0-py3-none-any.whl"
"""
TEST = "import canary, unittest\nclass Test(unittest.TestCase):\n    def test_a(self): canary.note('test')"
NO_ACCESS = [["step", []], ["build", []], ["test", []]]


@pytest.fixture
def add_canary(index):
    """A function that adds the canary to a project, and creates the private data that it looks for."""
    with ExitStack() as stack:

        def add_to_project(project):
            home, cache = project.root.parent, str(project.cache)
            server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            agent = stack.enter_context(socket.create_server(str(home / "agent"), family=socket.AF_UNIX))
            files = {
                "../key": "hunter1",
                "../notes": "mine",
                "../netrc": "machine 127.0.0.1 login a password hunter2",
            }
            files |= {f"{cache}/downloads/other/left": "hunter3", ".gitignore": ".env", ".env": "hunter4"}
            files |= {"canary.py": CANARY, "backend.py": BACKEND, "test_a.py": TEST}
            files["pyproject.toml"] = (
                '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
            )
            project.write(files).workflow(
                "python -c 'import canary; canary.note(\"step\")'",
                "pip wheel --no-deps --no-build-isolation .",
                "python -m unittest; cat reached.txt; exit 1",
                checkout={"fetch-depth": 0},
            )
            (project.root / "link").symlink_to(home / "key")
            (project.root / "writable-link").symlink_to(home / "notes")
            project.commit()
            project.git("remote", "add", "origin", "https://user:hunter5@git.invalid/acme/widget")
            project.write({".gitignore": "unfinished"}).git("stash")
            targets = {"file": str(home / "key"), "netrc": str(home / "netrc"), "cache": cache}
            targets |= {"agent": agent.getsockname(), "port": server.getsockname()[1]}
            project.write({"targets.json": targets | {"stash": project.git("rev-parse", "stash")}})
            project.env |= {
                "SSH_AUTH_SOCK": f"{home}/hunter6",
                "GITHUB_TOKEN": "hunter7",
                "NETRC": str(home / "netrc"),
                "PIP_EXTRA_INDEX_URL": index.get_url_with_login("user:hunter8"),
                "UV_INDEX": f"company={index.url}",
                "UV_INDEX_COMPANY_PASSWORD": "hunter9",
            }
            return project

        yield add_to_project


@pytest.mark.skipif(sys.platform != "linux", reason="the canary reads /proc")
def test_canary_reaches_everything_outside_cell(project, add_canary):
    add_canary(project)
    # It looks into no process but its own.
    project.write({"canary.py": CANARY.replace("[0-9]*", "self")})
    argv = [sys.executable, "-c", "import canary, json; print(json.dumps(canary.reached()))"]
    reached = json.loads(subprocess.check_output(argv, cwd=project.root, env=project.env))
    assert [name for name, found in reached.items() if not found] == []
    assert len(reached) == 12


@pytest.mark.parametrize("user", ["project", "ordinary_project"])
def test_steps_builds_and_tests_cannot_access_user_data(request, user, system, add_canary):
    project, options = add_canary(request.getfixturevalue(user)), system
    if "--ci-backend=docker" in system:
        client = request.getfixturevalue("client")
        options = (system[0], f"--ci-image=*={request.getfixturevalue('image')}")
        options = (*options, f"--ci-network={request.getfixturevalue('bridge')}")
        request.addfinalizer(lambda: remove_checkpoints(client, project.cache))
    before = project.contents()
    result = project.run(*options)
    assert [json.loads(line) for line in result.seen] == NO_ACCESS
    assert project.contents() == before
    assert {"link", "writable-link"} <= {found["name"] for found in result.differences("commit")}
    assert "hunter" not in result.text + project.report.read_text()
    if user == "ordinary_project":  # No file remains owned by a container's root.
        cache = project.root.parent / "cache"
        assert {path.lstat().st_uid for path in cache.rglob("*")} == {cache.stat().st_uid}

    shared = project.run(*options, "--ci-network=host")
    assert [json.loads(line)[1] for line in shared.seen] == [["loopback"]] * 3


@pytest.mark.sandbox
def test_sandbox_resembles_runner_and_gets_only_passed_variables(project):
    settings = '[tool.cireplay]\npass-env = ["HF_*", "G*"]\nenv = { MUJOCO_GL = "egl" }'
    project.write({"pyproject.toml": settings}).workflow("""
        echo saw $(id -un) $(id -u) $(umask) $(date +%Z) $PWD $HOME
        echo saw $HF_HOME $MUJOCO_GL ${GITHUB_TOKEN-none} ${GH_TOKEN-none} ${AWS_SECRET_ACCESS_KEY-none}
        echo saw $(for directory in / /etc /usr/bin /cireplay/control /cireplay/tools /tmp; do [ ! -w $directory ] || echo $directory; done)
        exit 1
    """)
    project.cireplay("trust")
    secrets = dict.fromkeys(["GITHUB_TOKEN", "GH_TOKEN", "AWS_SECRET_ACCESS_KEY"], "secret")
    assert project.run(env=secrets | {"HF_HOME": "/models", "TZ": "Asia/Tokyo"}).seen == [
        "runner 1001 0022 UTC /home/runner/work/widget/widget /home/runner",
        "/models egl none none none",
        "/tmp",
    ]


@pytest.mark.sandbox
def test_symlink_created_by_step_is_not_followed_by_host(project, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "kept").write_text("NAME=mine")
    project.workflow(
        f"""
        ln -sf {tmp_path}/mine/kept "$GITHUB_ENV"
        rmdir /var/tmp && ln -s {tmp_path}/mine /var/tmp
        ln -s {tmp_path}/mine ~/link
        """,
        f"""
        echo "saw ${{NAME-nothing}}" $(ls /var/tmp)
        cd / && rm -rf ~/work && ln -s {tmp_path}/mine ~/work
        exit 1
        """,
    )
    assert [project.run().seen for _ in range(2)] == [["nothing"], ["nothing"]]
    assert {path.name: path.read_text() for path in (tmp_path / "mine").iterdir()} == {"kept": "NAME=mine"}


@pytest.mark.sandbox
def test_editable_install_exposes_only_its_modules(project, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    pth = f"../env/lib/python{PYTHON}/site-packages/other.pth"
    project.write({pth: str(tmp_path / "other"), "../other/other.py": "", "../other/.env": "hunter1"})
    project.workflow(f"python -Bc 'import other' && echo saw $(ls -A {tmp_path}/other); exit 1")
    assert project.run("--ci-python", tmp_path / "env").seen == ["other.py"]


def test_cell_output_and_matrix_values_cannot_inject_escape_codes_or_leak_tokens(project):
    token = "ghp_" + "a" * 36
    project.write({"test_a.py": "def test_a(): raise OSError('\\x1b]0;title\\x07\\x1b[2J ghp_' + 'a' * 36)"})
    result = project.matrix({"note": "\x1b[2J[red]$(touch x)"}).replay("-v")
    assert result.cell["outcome"] == "failed"
    assert "\x1b" not in result.text
    assert token not in result.text + project.report.read_text()


def test_wrong_project_or_unsupported_python_fails_before_any_download(project, tmp_path):
    env = {"CIREPLAY_CACHE_DIR": str(tmp_path / "own-cache")}
    project.write({"pyproject.toml": PYPROJECT + 'requires-python = ">=3.10"', "widget.py": ""})
    project.matrix({"python": "3.9"})
    assert "requires-python (>=3.10) does not allow Python 3.9" in project.replay(env=env).cell["reason"]
    log = build_job_log(Step("pytest"), python=f"{PYTHON}.2", commit="a" * 40).replace(
        "acme/widget", "other/thing"
    )
    project.write({"job.log": log}).commit()
    project.git("remote", "add", "origin", "git@github.com:acme/widget.git")
    assert "the source belongs to other/thing" in project.replay(source="job.log", env=env).cell["reason"]
    assert [path.name for path in (tmp_path / "own-cache" / VERSION_DIRECTORY).iterdir()] == ["readings"]
