import json
import subprocess

import pytest
from support.machines import posix_only, simulate_missing_sandbox

from pytest_cireplay.machine import sandbox

pytestmark = posix_only

APPARMOR = "kernel.apparmor_restrict_unprivileged_userns"
CLONE = "kernel.unprivileged_userns_clone"


def limit_namespaces(project, kind):
    """Run the project's commands in a user namespace that forbids namespaces of `kind`."""
    script = f'echo 0 > /proc/sys/user/max_{kind}_namespaces && exec "$@"'
    project.python = ["unshare", "--user", "--map-root-user", "sh", "-c", script, "sh", *project.python]
    project.env |= {"DOCKER_HOST": f"unix://{project.root}/absent", "GH_TOKEN": None, "GITHUB_TOKEN": None}
    project.env["GITHUB_API_URL"] = "invalid"  # No request is sent, even with a token from gh.


def get_sandbox_check(project):
    [check] = [
        check
        for check in json.loads(project.cireplay("doctor", "--json").out)["checks"]
        if check["name"] == "sandbox"
    ]
    return check


@pytest.mark.parametrize(
    ("sysctls", "is_in_container", "expected_fix"),
    [
        ({APPARMOR: 1, CLONE: 1}, False, f"sudo sysctl -w {APPARMOR}=0"),
        ({APPARMOR: 0, CLONE: 0}, False, f"sudo sysctl -w {CLONE}=1"),
        ({APPARMOR: 0, CLONE: 1}, False, None),
        (
            {APPARMOR: 1},
            True,
            "docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined",
        ),
    ],
)
def test_the_fix_names_the_setting_that_forbids_namespaces(
    tmp_path, monkeypatch, sysctls, is_in_container, expected_fix
):
    monkeypatch.setenv("PATH", simulate_missing_sandbox(tmp_path / "bin")["PATH"])
    monkeypatch.setattr(sandbox, "SYSCTL_DIRECTORY", tmp_path)
    monkeypatch.setattr(sandbox, "CONTAINER_MARKERS", [tmp_path] if is_in_container else [])
    (tmp_path / "kernel").mkdir()
    for name, value in sysctls.items():
        (tmp_path / name.replace(".", "/")).write_text(f"{value}\n")
    assert sandbox.find_sandbox_problem().fix == expected_fix


@pytest.mark.sandbox
def test_one_command_runs_if_there_is_no_problem(monkeypatch):
    commands, run = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda argv, **options: commands.append(argv) or run(argv, **options)
    )
    assert (sandbox.find_sandbox_problem(), len(commands)) == (None, 1)


@pytest.mark.sandbox
@pytest.mark.parametrize("kind", ["user", "ipc"])
def test_doctor_and_the_plan_give_the_same_fix_for_a_namespace_limit(project, kind):
    limit_namespaces(project, kind)
    fix = get_sandbox_check(project)["fix"]
    assert fix == f"sudo sysctl -w user.max_{kind}_namespaces=15000"
    [cell] = json.loads(project.matrix().cireplay("plan", "matrix.json", "--json").out)["cells"]
    assert [
        f"`{fix}`" in difference["why"]
        for difference in cell["differences"]
        if difference["name"] == "sandbox"
    ] == [True]


@pytest.mark.sandbox
def test_without_network_namespaces_network_host_keeps_the_sandbox(project, tmp_path):
    limit_namespaces(project, "net")
    assert get_sandbox_check(project)["fix"] == "cireplay --network host"
    (tmp_path / "private").touch()
    project.workflow(f"test ! -e {tmp_path}/private")
    assert project.run().cell["outcome"] == "error"
    replay = project.run("--network", "host")
    assert replay.cell["outcome"] == "passed", replay.text
