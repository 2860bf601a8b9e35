"""A hosted job in a container: the runner profile, its user, and the ownership of the cell's files."""

import os

import pytest
from support.logs import Step, build_job_log
from support.machines import remove_checkpoints

from pytest_cireplay.machine.engine_info import parse_engine_info
from pytest_cireplay.run.sandbox.container import profile

pytestmark = pytest.mark.docker

SET_UP = """
    sudo apt-get install tree >/dev/null
    python -m venv --without-pip ~/environment
    sudo touch ~/made-by-root
    date +%N > ~/set-up-time
"""
CHECKS = """
    echo saw $(id -un) $(id -u) $(sudo id -un) $(sudo printenv DEBIAN_FRONTEND)
    echo saw $(cat ~/set-up-time) $(ls /usr/bin/tree) $(jq -r .sender.login "$GITHUB_EVENT_PATH")
    echo saw $(find ~ ! -user runner | wc -l) $(touch /etc/file 2>/dev/null || echo read-only)
    echo changed >> module.py && git status --short
    (sleep 0.1 &) && sleep 0.4
    echo saw zombies=$(ps -eo stat | grep -c ^Z)
    exit 1
"""


def get_options(image, network):
    return ("--ci-backend=docker", f"--ci-image=*={image}", f"--ci-network={network}")


def get_difference_names(result):
    return [difference["name"] for difference in result.differences("image") if difference["name"]]


@pytest.mark.parametrize("project_fixture", ["project", "ordinary_project"])
def test_hosted_job_runs_as_runner_with_sudo_and_apt_and_stays_warm(request, project_fixture, client, image):
    project = request.getfixturevalue(project_fixture)
    request.addfinalizer(lambda: remove_checkpoints(client, project.cache))
    project.write({"module.py": ""}).workflow(SET_UP, CHECKS).commit()
    engine_info = parse_engine_info(client.info())
    expected_uid = 1001 if engine_info.is_podman and engine_info.is_rootless else project.uid or 1001

    cold, warm = (project.run(*get_options(image, "host")) for _ in range(2))
    identity, set_up, ownership, zombies = cold.seen
    assert identity == f"runner {expected_uid} root noninteractive"
    assert set_up.endswith(" /usr/bin/tree contributor")
    assert (ownership, zombies) == ("0 read-only", "zombies=0")
    assert warm.seen == cold.seen
    assert get_difference_names(cold) == ([] if expected_uid == 1001 else ["user"])


def test_tool_is_installed_on_first_use_and_old_lists_are_updated(project, image):
    script = """
        sudo sh -c 'rm /var/lib/apt/lists/*_*; touch -d "2 days ago" /var/lib/apt/update-stamp'
        test ! -e /usr/bin/m4
        echo 'define(X, expanded)saw X' | m4
        exit 1
    """
    assert project.workflow(script).run(*get_options(image, "host")).seen == ["expanded"]


def test_job_container_has_no_profile(project, image):
    step = Step("echo saw $(id -u) $(grep -c ^runner /etc/passwd) ${ImageOS-unset}; exit 1", failed=True)
    project.write({"job.log": build_job_log(step, python="3.11.2", image=image, commit="a" * 40)})
    assert project.run("--ci-network=none", source="job.log").seen == ["0 0 unset"]


@pytest.fixture
def image_without_profile(client, image, project):
    """A copy of the base image with another id."""
    container = client.create_container(image, ["true"], network_disabled=True)
    image_id = client.commit(container, f"cireplay-test-{os.getpid()}", "unprepared")["Id"]
    client.remove_container(container)
    yield image_id
    remove_checkpoints(client, project.cache)
    for child in client.images(filters={"label": profile.PROFILE_LABEL}):
        if child["ParentId"] == image_id:
            client.remove_image(child["Id"], force=True)
    client.remove_image(image_id)


def test_incomplete_profile_is_a_difference_and_is_pruned(project, client, image_without_profile, tmp_path):
    project.env["CIREPLAY_CACHE_DIR"] = str(tmp_path / "cache")
    options = get_options(image_without_profile, "none")

    def list_profile_images():
        images = client.images(filters={"label": profile.PROFILE_LABEL})
        return [image for image in images if image["ParentId"] == image_without_profile]

    without_sudo = project.workflow("echo saw $(id -un); exit 1").run(*options)
    assert (without_sudo.seen, get_difference_names(without_sudo)) == (["runner"], ["runner profile"])
    with_sudo = project.workflow("sudo mkdir /data; echo saw $(id -un); exit 1").run(*options)
    assert (with_sudo.seen, get_difference_names(with_sudo)) == (["root"], ["runner profile", "user"])
    assert len(list_profile_images()) == 1
    assert profile.list_images(client, profile.compute_label(image_without_profile)) == []

    assert project.cireplay("cache", "prune", "--max-size", "0").code == 0
    assert list_profile_images() == []
    assert client.inspect_image(image_without_profile)["Id"] == image_without_profile
