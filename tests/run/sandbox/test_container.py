"""Cells in real containers, with a real registry on loopback."""

import os
import subprocess
import textwrap

import pytest
from support.logs import Step, build_job_log
from support.machines import remove_checkpoints

from pytest_cireplay.store.layout import VERSION_DIRECTORY

pytestmark = pytest.mark.docker

HOST_NETWORK = ("--ci-network", "host")
NO_NETWORK = ("--ci-network", "none")
CONTAINER_TEST = "import os\ndef test_a(): assert os.path.exists('/.dockerenv')"


def get_image_options(image):
    return ("--ci-backend=docker", f"--ci-image=*={image}", *NO_NETWORK)


@pytest.fixture
def derive_image(client, image, shared_cache):
    """A function that builds an image by running a shell script in the base image."""
    image_ids = []

    def create_image(name, script):
        container = client.create_container(image, ["sh", "-ec", script], network_disabled=True)
        client.start(container)
        assert client.wait(container)["StatusCode"] == 0, client.logs(container)
        repository, _, tag = name.rpartition(":")
        image_ids.append(client.commit(container, repository, tag)["Id"])
        client.remove_container(container)
        return name

    yield create_image
    remove_checkpoints(client, shared_cache / VERSION_DIRECTORY)
    for each in {*image_ids} & {found["Id"] for found in client.images()}:
        client.remove_image(each, force=True)


def test_matrix_runs_in_its_image_and_missing_python_is_supplied(project, image):
    project.write(
        {"test_a.py": CONTAINER_TEST, "matrix.json": {"python": ["3.11", "3.14t"], "container": [image]}}
    )
    result = project.replay(*HOST_NETWORK)
    assert result.code == 0, result.text
    assert [(cell["backend"], cell["python"][:4], cell["differences"]) for cell in result.cells.values()] == [
        ("docker", "3.11", []),
        ("docker", "3.14", []),
    ]
    assert list(result.cells.values())[1]["python"].endswith("t")


def test_image_packages_are_available_and_changed_image_is_detected(project, derive_image):
    name = f"cireplay-test-{os.getpid()}:latest"
    derive_image(name, "echo 'VALUE = 1' > /usr/lib/python3/dist-packages/preinstalled.py")
    check = Step("python -c 'import preinstalled; print(\"saw\", preinstalled.VALUE)'; exit 1", failed=True)
    project.write({"job.log": build_job_log(check, python="3.11.2", image=name, commit="a" * 40)})
    assert project.run(*NO_NETWORK, source="job.log").seen == ["1"]
    derive_image(name, "echo 'VALUE = 2' > /usr/lib/python3/dist-packages/preinstalled.py")
    assert project.run(*NO_NETWORK, source="job.log").seen == ["2"]


def test_manylinux_interpreter_is_selected(project, derive_image):
    directory = "/opt/python/cp311-cp311/bin"
    name = derive_image(
        f"cireplay-test-{os.getpid()}:latest",
        f"mkdir -p {directory}; cp /usr/bin/python3.11 {directory}/python",
    )
    test = "import os, sys\ndef test_a(): assert '/cp311-cp311/' in os.path.realpath(sys.executable)"
    result = (
        project.write({"test_a.py": test}).matrix({"python": "3.11", "image": name}).replay(*HOST_NETWORK)
    )
    assert result.cell["outcome"] == "passed", result.text


@pytest.mark.slow
def test_logged_digest_is_pulled_although_tag_has_changed(project, client, derive_image, registry):
    name = f"{registry}/builder:cpu"
    digests = []
    for version in ("old", "new"):
        derive_image(name, f"echo {version} > /version")
        events = list(client.push(name, stream=True, decode=True))
        digests.append(next(event["aux"]["Digest"] for event in events if "aux" in event))
        client.remove_image(name)

    def replay(digest):
        log = build_job_log(
            Step("grep old /version"), python="3.11.2", image=name, digest=digest, commit="a" * 40
        )
        return project.write({"job.log": log}).replay(*NO_NETWORK, source="job.log")

    exact = replay(digests[0])
    assert (exact.cell["verdict"], exact.differences("image")) == ("confirmed", [])
    missing_digest = replay("sha256:" + "0" * 64)
    assert missing_digest.cell["verdict"] == "new-failure"
    assert "digest is unavailable" in missing_digest.differences("image")[0]["why"]
    for pulled in (name, f"{registry}/builder@{digests[0]}"):
        client.remove_image(pulled, force=True)


def test_pull_failure_suggests_image_override(project, image, registry):
    log = build_job_log(Step("true"), python="3.11.2", image=f"{registry}/absent:1", commit="a" * 40)
    assert "--ci-image" in project.write({"job.log": log}).run(source="job.log").cell["reason"]
    result = project.run(*NO_NETWORK, "--ci-image", f"*/absent:*={image}", source="job.log")
    assert (result.cell["outcome"], result.differences("image")[0]["local"]) == ("passed", image)


def test_local_image_of_another_platform_is_not_used(project, client, registry):
    name = f"{registry}/other:1"
    files = {
        "manifest.json": [{"Config": "image.json", "RepoTags": [name], "Layers": []}],
        "image.json": {"architecture": "s390x", "os": "linux", "rootfs": {"type": "layers", "diff_ids": []}},
    }
    packed = subprocess.check_output(["tar", "c", *files], cwd=project.write(files).root)
    list(client.load_image(packed))
    try:
        result = project.write({"test_a.py": CONTAINER_TEST}).matrix({"image": name}).replay()
    finally:
        client.remove_image(name)
    assert "could not be pulled" in result.cell["reason"]


def test_docker_context_is_used(project, image, tmp_path):
    env = {"DOCKER_CONFIG": str(tmp_path / "docker"), "DOCKER_HOST": None}
    host = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    for command in (["create", "ours", "--docker", f"host={host}"], ["use", "ours"]):
        subprocess.run(
            ["docker", "context", *command],
            env={"PATH": os.environ["PATH"], "DOCKER_CONFIG": env["DOCKER_CONFIG"]},
            check=True,
        )
    result = project.workflow("test -f /.dockerenv").run(*get_image_options(image), env=env)
    assert result.cell["outcome"] == "passed"


def test_without_engine_auto_selects_venv_and_docker_is_an_error(project, image, tmp_path):
    project.write({"test_a.py": "def test_a(): pass"}).matrix({"image": image})
    env = {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}
    result = project.replay(env=env)
    assert (result.cell["backend"], result.cell["outcome"]) == ("venv", "passed")
    assert f"the image {image} could not be pulled" in result.differences("image")[0]["why"]
    assert project.replay("--ci-backend", "docker", env=env).cell["outcome"] == "error"


def test_steps_run_as_root_in_logged_shell(project, image):
    prepare = """
sudo -E mkdir /opt/tools && printf '#!/bin/sh\\necho made\\n' > /opt/tools/tool && chmod +x /opt/tools/tool
echo /opt/tools >> "$GITHUB_PATH"
printf 'LINES_OF<<END\\none\\n%s\\nEND\\n' "$(id -u)" >> "$GITHUB_ENV"
false | cat
"""
    check = Step("echo saw $(tool) $LINES_OF ${BASH_VERSION-sh}; exit 1", failed=True, shell="sh -e {0}")
    project.write(
        {"job.log": build_job_log(Step(prepare), check, python="3.11.2", image=image, commit="a" * 40)}
    )
    assert project.run(*NO_NETWORK, source="job.log").seen == ["made one 0 sh"]


def test_script_of_pytorch_linux_job_runs(project, image):
    workflow = f"""
        on: pull_request
        jobs:
          tests:
            uses: pytorch/test-infra/.github/workflows/linux_job_v2.yml@main
            with:
              docker-image: {image}
              script: |
                export PYTHON_VERSION=3.11
                echo prepared > /etc/prepared
                bash ci/run.sh
    """
    files = {
        "ci/run.sh": "pip install -q pytest\npytest",
        "test_a.py": "def test_a(): open('/etc/prepared').close()",
    }
    result = project.write({"tests.yml": workflow, **files}).replay(*HOST_NETWORK, source="tests.yml")
    assert result.tests == {"test_a.py::test_a": "passed"}


def test_container_gets_no_privilege_or_mount_from_log(project, image, tmp_path):
    check = """
capabilities=$(sed -n 's/^CapEff:\\t//p' /proc/self/status)
echo saw CAP_SYS_ADMIN=$((0x$capabilities >> 21 & 1)) $(ls -d /stolen 2>/dev/null)
echo saw $(awk '$4 ~ /^rw/ && $2 !~ /^.(proc|dev|sys|etc.(host|resolv)|$)/ { print $2 }' /proc/mounts | sort)
exit 1
"""
    log = build_job_log(Step(check, failed=True), python="3.11.2", image=image, commit="a" * 40)
    log = log.replace("--name job", f'--name job --privileged -v "{tmp_path}":"/stolen"')
    assert project.write({"job.log": log}).run(*NO_NETWORK, source="job.log").seen == [
        "CAP_SYS_ADMIN=0",
        "/cireplay/exchange /cireplay/exchange/movable/downloads /home/runner /opt/hostedtoolcache",
    ]


@pytest.mark.slow
def test_crash_and_hang_in_container_are_reported_as_cell_results(project, image):
    project.matrix({"python": "3.11", "image": image})
    project.write(
        {
            "test_a.py": "import ctypes, time\ndef test_crash(): ctypes.string_at(0)\ndef test_hang(): time.sleep(600)"
        }
    )
    crashed = project.replay(*HOST_NETWORK, "-k", "crash")
    assert crashed.cell["reason"].startswith("crashed with SIGSEGV")
    hung = project.replay(*HOST_NETWORK, "-k", "hang", "--ci-timeout", "6")
    assert hung.cell["reason"] == "timed out after 6 s in test_a.py::test_hang"
    assert "in test_hang" in hung.cell["output"]


def test_no_output_is_lost_when_engine_response_is_read_late(project, image, tmp_path):
    """cireplay is delayed, as on a busy machine, until a quick command has printed its output."""
    slow = """
        import http.client, time
        begin = http.client.HTTPResponse.begin
        def late(self):
            if self._method == "POST":
                time.sleep(0.3)
            begin(self)
        http.client.HTTPResponse.begin = late
    """
    (tmp_path / "sitecustomize.py").write_text(textwrap.dedent(slow))
    project.workflow("echo saw $(python -c 'import sys; print(sys.platform)'); exit 1")
    assert project.run(*get_image_options(image), env={"PYTHONPATH": str(tmp_path)}).seen == ["linux"]


def test_shell_opens_in_the_container(project, image):
    project.workflow("ls /.dockerenv")
    assert "/.dockerenv" in project.cireplay("shell", "ci.yml", *get_image_options(image), stdin="ci\n").out
