"""A sandbox gets an image or the host's system, and either behaves like CI's."""

import platform
import shutil

import pytest
from support.logs import Step, build_job_log
from support.machines import CUDA, H100, create_fake_nvidia_smi
from support.waiting import find_free_port

pytestmark = pytest.mark.sandbox


@pytest.fixture(params=["host", pytest.param("image", marks=pytest.mark.slow)])
def sandbox_system(request):
    if request.param == "host":
        return ("--ci-system=host",)
    return ("--ci-system=image", f"--ci-image=*={request.getfixturevalue('minimal_image')}")


def test_bind_mount_persists_into_later_steps_and_warm_runs(project, sandbox_system):
    mount = "mkdir mounted && sudo mount --bind --read-only data mounted && test -e mounted/file"
    check = "echo saw $(cat mounted/file) $(touch mounted/new 2>/dev/null || echo read-only); exit 1"
    project.write({"data/file": "text"}).workflow(mount, "true", check)
    assert [project.run(*sandbox_system).seen for _ in range(2)] == [["text read-only"]] * 2


def test_sudo_cannot_undo_sandbox_mounts(project, sandbox_system):
    project.workflow(
        "true",
        """
        sudo mount -o remount,bind,rw /cireplay/tools && echo saw remounted
        sudo umount /proc/sys && echo saw unmounted
        sudo touch /cireplay/tools/file && echo saw written
        echo saw $(sudo id -u); exit 1
        """,
    )
    assert project.run(*sandbox_system).seen == ["0"]


def test_unreachable_registry_falls_back_to_the_host_unless_the_image_is_required(project):
    image = f"127.0.0.1:{find_free_port()}/runner:1"
    project.workflow("sudo true")
    result = project.run(f"--ci-image=*={image}")
    [difference] = result.differences("image")
    assert (result.cell["outcome"], difference["local"]) == ("passed", "this machine's system")
    assert f"the image {image} could not be pulled" in difference["why"]
    required = project.run(f"--ci-image=*={image}", "--ci-system=image")
    assert (required.cell["outcome"], "unreachable" in required.cell["reason"]) == ("error", True)


def test_program_missing_in_ci_is_hidden(project):
    if shutil.which("unshare") != "/usr/bin/unshare":
        pytest.skip("needs /usr/bin/unshare")
    script = 'python -c \'import subprocess; subprocess.run(["unshare", "--version"])\''
    output = "Traceback (most recent call last):\nFileNotFoundError: [Errno 2] No such file or directory: 'unshare'"
    log = build_job_log(Step(script, output, failed=True), python=platform.python_version(), commit="a" * 40)
    result = project.write({"job.log": log}).run(source="job.log")
    assert result.cell["verdict"] == "reproduced", result.text


def test_gpu_cell_gets_the_driver_and_is_an_error_if_it_does_not_initialize(
    project, tmp_path, sandbox_system
):
    env = create_fake_nvidia_smi(tmp_path / "bin", H100)
    test = "import ctypes\ndef test_driver(): assert ctypes.CDLL('libcuda.so.1').cuInit(0) == 0"
    project.write({"test_driver.py": test}).matrix(CUDA)
    result = project.run(*sandbox_system, source="matrix.json", env=env)
    assert result.cell["outcome"] == "passed", result.text
    project.write({"pyproject.toml": '[tool.cireplay]\nenv = { FAKE_STATUS = "100" }'})
    result = project.run(*sandbox_system, source="matrix.json", env=env)
    assert (result.cell["outcome"], "CUDA_ERROR_NO_DEVICE" in result.cell["reason"]) == ("error", True), (
        result.text
    )
