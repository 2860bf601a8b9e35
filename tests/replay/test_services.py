"""Services, as containers and as conda-forge's servers; apt; conda and pixi."""

import json
import subprocess

import pytest
from support.project import PYTHON
from support.waiting import wait_until

from pytest_cireplay.run.services.remover import LABEL

NO_ENGINE = {"DOCKER_HOST": "unix:///nonexistent"}
FETCH = (
    "import sys, urllib.request; print('saw', urllib.request.urlopen(sys.argv[1]).read().decode().strip())"
)
SERVE = """sh -c 'sleep 0.5; cd /tmp; echo "$WORD" > word; exec python3 -m http.server 8000'"""


def write_service_workflow(project, service, *steps, **keys):
    workflow = json.loads((project.workflow(*steps).root / "ci.yml").read_text())
    workflow["jobs"]["test"] |= {"services": {"store": service}, **keys}
    return project.write({"ci.yml": json.dumps(workflow)})


def build_web_service(image, **more):
    health = '--health-cmd "test -e /tmp/word" --health-interval 10s --privileged'
    return {
        "image": image,
        "command": SERVE,
        "env": {"WORD": "up"},
        "ports": ["81:8000"],
        "options": health,
    } | more


def list_leftover_containers(client):
    networks = [
        each
        for each in client.networks()
        if each["Name"].startswith("cireplay-") and "test" not in each["Name"]
    ]
    return client.containers(all=True, filters={"label": LABEL}) + networks


@pytest.mark.docker
@pytest.mark.sandbox
def test_service_container_is_reachable_by_port_or_name_and_is_removed(project, image, client, tmp_path):
    by_port = f'python -c "{FETCH}" http://localhost:${{{{ job.services.store.ports[8000] }}}}/word; exit 1'
    ran = write_service_workflow(project, build_web_service(image, ports=["8081:8000"]), by_port).run()
    assert (ran.seen, ran.differences("step"), list_leftover_containers(client)) == (["up"], [], [])

    by_name = f'python3 -c "{FETCH}" http://store:8000/word; exit 1'
    assert write_service_workflow(project, build_web_service(image), by_name, container=image).run(
        "--network=none"
    ).seen == ["up"]

    broken = (
        write_service_workflow(
            project, build_web_service(image, command="sh -c 'echo no disk; exit 1'"), "true"
        )
        .run()
        .cell
    )
    assert (broken["outcome"], "no disk" in broken["reason"]) == ("error", True)

    with write_service_workflow(project, build_web_service(image, ports=[]), "sleep 60").start(
        source="ci.yml"
    ) as replay:
        wait_until(lambda: client.containers(filters={"label": LABEL}), "the service")
        replay.kill()
    wait_until(lambda: not list_leftover_containers(client), "the service's end")


@pytest.mark.sandbox
@pytest.mark.slow
def test_conda_forge_server_is_used_without_an_engine_and_starts_empty(project):
    write_service_workflow(
        project, {"image": "redis:7", "ports": ["6400:6379"]}, "echo saw $(redis-cli -p 6400 incr n); exit 1"
    )
    first, second = project.run(env=NO_ENGINE), project.run(env=NO_ENGINE)
    assert first.seen == second.seen == ["1"]
    assert [found["local"] for found in first.differences("step")] == ["redis-server"]


@pytest.mark.sandbox
def test_pass_without_a_service_has_a_caveat(project):
    ran = write_service_workflow(project, {"image": "acme/queue"}, "true").run(env=NO_ENGINE)
    assert "`service store` did not run here" in ran.cell["reason"]


@pytest.mark.sandbox
def test_apt_installs_into_the_cell_from_deep_in_a_script(project):
    if subprocess.run(
        ["sh", "-c", "apt-cache show hello && ! command -v hello"], capture_output=True
    ).returncode:
        pytest.skip("needs apt's lists, and a machine without the package hello")
    project.write({"setup.sh": "sudo apt-get update && sudo apt-get install -y hello"})
    project.workflow("sh setup.sh; hello", "echo saw $(/usr/bin/hello); exit 1")
    assert project.run().seen == ["Hello, world!"]
    assert subprocess.run(["sh", "-c", "command -v hello"]).returncode


@pytest.mark.sandbox
@pytest.mark.slow
def test_a_selection_reaches_the_python_that_micromamba_makes(project):
    tests = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n    def test_b(self): 1 / 0\n"
    inputs = {"environment-name": "unit", "create-args": f"python={PYTHON}"}
    project.write({"test_it.py": tests}).workflow(
        {"uses": "mamba-org/setup-micromamba@v2", "with": inputs},
        {
            "shell": "bash -el {0}",
            "run": '[ "$(command -v python)" = "$CONDA_PREFIX/bin/python" ]\npython -m unittest',
        },
    )
    assert project.run("-k", "test_a").tests == {"test_it.py::T::test_a": "passed"}
