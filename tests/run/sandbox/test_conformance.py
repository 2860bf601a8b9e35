"""The same jobs give the same results on the host's system, in an image and in Docker, for any user."""

import json
import shutil
from pathlib import Path

import pytest
from support.project import PYTHON
from support.systems import import_minimal_image

SETUP_PYTHON = {"uses": "actions/setup-python@v5", "with": {"python-version": PYTHON}}
# Each observation is a command and its expected output.
OBSERVATIONS = {
    "user": ("id -un", "runner"),
    "directories": ("echo $PWD $HOME", "/home/runner/work/widget/widget /home/runner"),
    "defaults": ("echo $(umask) $(date +%Z) $LANG", "0022 UTC C.UTF-8"),
    "variables": ("echo $RUNNER_ENVIRONMENT $ImageOS $RUNNER_OS", "github-hosted ubuntu26 Linux"),
    "event": ("""python -c "import json; print('pull_request' in json.load(open('$GITHUB_EVENT_PATH')))" """, "True"),
    "root": ("sudo id -u", "0"),
    "permissions": ("for path in /etc /usr/bin /usr/local/bin /opt /tmp; do [ ! -w $path ] || echo $path; done", "/usr/local/bin /opt /tmp"),
    "sudo write": ("cat /etc/conformance", "written"),
    "apt": ("hello", "Hello, world!"),
    "venv": (".venv/bin/python -c 'import iniconfig; print(iniconfig.__name__)'", "iniconfig"),
    "headers": ("""python -c "import os, sysconfig; print(os.path.exists(sysconfig.get_path('include') + '/Python.h'))" """, "True"),
    "deleted file": ("ls ~/made", "second"),
    "rename": ("""python -c "import os; os.rename('data', 'moved'); print(*os.listdir('moved'))" """, "file"),
    "orphan": ("(sleep 0.1 & echo $! > /tmp/pid); sleep 1; test -e /proc/$(cat /tmp/pid) || echo reaped", "reaped"),
    "leftover": ("test -e ~/leftover || echo absent; touch ~/leftover", "absent"),
}  # fmt: skip
HOSTED_STEPS = [
    SETUP_PYTHON,
    "echo written | sudo tee /etc/conformance; sudo apt-get install hello",
    "python -m venv .venv && .venv/bin/pip install iniconfig",
    "mkdir ~/made && touch ~/made/first",
    "rm -r ~/made && mkdir ~/made && touch ~/made/second",
]


def format_observation_script(observations):
    lines = [f'echo saw "{name}:" $({command})' for name, (command, _) in observations.items()]
    return "\n".join([*lines, "exit 1"])


def get_expected_lines(observations):
    return [f"{name}: {expected}" for name, (_, expected) in observations.items()]


@pytest.mark.parametrize("user", ["project", "ordinary_project"])
def test_hosted_job_sees_runner_environment_in_cold_and_warm_runs(request, user, system):
    if not (shutil.which("apt-get") and Path("/etc/debian_version").exists()):
        pytest.skip("needs apt")
    project = request.getfixturevalue(user).write({"data/file": ""})
    project.workflow(*HOSTED_STEPS, format_observation_script(OBSERVATIONS))
    cold, warm = project.run(*system), project.run(*system)
    assert cold.seen == get_expected_lines(OBSERVATIONS), cold.text
    assert warm.seen == cold.seen
    assert warm.cell["environment_age"] is not None


CONTAINER_OBSERVATIONS = {
    "user": ("id -u", "0"),
    "variables": ("echo $FROM_IMAGE", "yes"),
    "python": ("command -v python3", "/usr/bin/python3"),
    "alternatives": ("""python3 -c "import ctypes; print(ctypes.CDLL('libblas.so.3')._name)" """, "libblas.so.3"),
    "account": ("getent passwd builder | cut -d: -f1", "builder"),
    "no profile": ("command -v jq || echo absent", "absent"),
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("user", ["project", "ordinary_project"])
@pytest.mark.parametrize(
    "backend",
    [pytest.param("venv", marks=pytest.mark.sandbox), pytest.param("docker", marks=pytest.mark.docker)],
)
def test_container_job_runs_as_root_with_real_apt(request, user, backend):
    image = request.getfixturevalue("minimal_image") if backend == "venv" else import_minimal_image()
    install = (
        "apt-get update && apt-get install -y --no-install-recommends python3 libblas3 && useradd builder"
    )
    steps = [
        {"uses": "actions/checkout@v4"},
        {"run": install},
        {"run": format_observation_script(CONTAINER_OBSERVATIONS)},
    ]
    job = {"runs-on": "ubuntu-latest", "container": image, "steps": steps}
    project = request.getfixturevalue(user).write(
        {"ci.yml": json.dumps({"on": "push", "jobs": {"test": job}})}
    )
    options = [f"--ci-backend={backend}", *(["--ci-network=host"] if backend == "docker" else [])]
    cold, warm = project.run(*options), project.run(*options)
    assert cold.seen == get_expected_lines(CONTAINER_OBSERVATIONS), cold.text
    assert warm.seen == cold.seen
    assert warm.cell["environment_age"] is not None
