"""Checkpoints are overlay layers, which cells share and tests cannot change."""

import subprocess

import pytest
from support.project import PYTHON

pytestmark = pytest.mark.sandbox

SETUP_PYTHON = {"uses": "actions/setup-python@v5", "with": {"python-version": PYTHON}}


def get_cache_directory_size(project, name):
    argv = ["du", "-sk", f"{project.cache}/{name}"]
    return int(subprocess.check_output(argv).split()[0]) * 1024


def test_cells_with_same_setup_share_layers_and_superseded_layers_are_deleted(project, tmp_path):
    project.env["CIREPLAY_CACHE_DIR"] = str(tmp_path / "cache")
    build = "cp seed built; echo $SRANDOM > ~/token; head -c 5M /dev/urandom > ~/large"
    project.workflow(SETUP_PYTHON, build, "echo saw $(cat ~/token); exit 1", matrix={"n": [1, 2]})
    tokens = set()
    for seed in "ab":
        result = project.write({"seed": seed}).run("--ci-jobs=1", "--ci-as-of=2026-12-01")
        [token] = {cell["output"] for cell in result.cells.values()}
        tokens.add(token)
        assert 5e6 < get_cache_directory_size(project, "layers") < 7e6
    assert len(tokens) == 2
    assert get_cache_directory_size(project, "cells") < 2e6


def test_directory_from_earlier_step_can_be_renamed(project):
    rename = 'python -c \'import os; os.rename("build", "moved")\'; echo saw $(ls moved); exit 1'
    project.workflow(SETUP_PYTHON, "mkdir build && touch build/file", rename)
    assert project.run().seen == ["file"]


def test_modes_and_replaced_directories_are_preserved_for_unprivileged_user(ordinary_project):
    ordinary_project.write({"data/file": "", "source/file": ""}).workflow(
        "mkdir -p ~/locked/inner ~/replaced source/cache; touch ~/replaced/old; chmod 500 ~/locked data",
        "rm -r ~/replaced source/cache; mkdir ~/replaced; touch ~/replaced/new",
        "echo saw $(stat -c %a ~/locked data) $(ls ~/replaced) $(ls source); chmod 700 data; exit 1",
    )
    assert [ordinary_project.run().seen for _ in range(2)] == [["500 500 new file"]] * 2


def test_without_overlays_modified_setup_file_triggers_rebuild(project, tmp_path):
    """ramfs has no extended attributes, so it cannot hold an overlay's upper directory."""
    (tmp_path / "ramfs").mkdir()
    if subprocess.run(["mount", "-t", "ramfs", "none", tmp_path / "ramfs"], capture_output=True).returncode:
        pytest.skip("needs permission to mount")
    try:
        project.env["CIREPLAY_CACHE_DIR"] = str(tmp_path / "ramfs")
        check = 'echo saw $(cat ~/token) $(ls ~/left); touch ~/left; [ -z "${SPOIL:-}" ] || echo x > ~/token; exit 1'

        def run(**env):
            project.workflow("echo $SRANDOM > ~/token", "true", {"run": check, "env": env})
            workflow = (project.root / "ci.yml").rename(tmp_path / "ci.yml")
            return project.run(source=workflow).seen[0]

        first, warm, rebuilt = run(), run(SPOIL="1"), run()
        assert first == warm
        assert rebuilt.isdigit()
        assert rebuilt != first
        assert not list((tmp_path / "ramfs").glob("layers/*/*"))
    finally:
        subprocess.run(["umount", "--lazy", tmp_path / "ramfs"], check=True)
