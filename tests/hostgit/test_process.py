"""git on the host runs no program and contacts no URL that the working tree controls."""

import ast
import os
import subprocess
from pathlib import Path

import pytest
from support.machines import posix_only

import pytest_cireplay
from pytest_cireplay.project import check_out_commit_copy, find_project, has_edits, query_clone, query_git

pytestmark = posix_only


@pytest.fixture
def canary(tmp_path, monkeypatch):
    monkeypatch.setenv("CIREPLAY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "canary"


def test_a_tracked_directory_is_never_used_as_a_repository(project, canary):
    config = f"[core]\nrepositoryformatversion=0\nbare=false\nworktree=.\nfsmonitor=touch {canary} #"
    layout = {"HEAD": "ref: refs/heads/main", "objects/keep": "", "refs/keep": "", "config": config}
    commit = project.write({f"sub/{name}": text for name, text in layout.items()}).commit()
    embedded = project.root / "sub"

    found = find_project(embedded)
    assert (found.root, found.commit) == (project.root, commit)
    assert query_git(embedded, "status") is None
    assert query_clone(embedded, "symbolic-ref", "HEAD") == "refs/heads/main"
    assert not canary.exists()
    subprocess.run(["git", "-c", "safe.bareRepository=all", "status"], cwd=embedded, capture_output=True)
    assert canary.exists()


@pytest.mark.parametrize(
    ("config", "command"),
    [
        ("[core]\nfsmonitor = ./program", ["status"]),
        ("[core]\nhooksPath = hooks", ["add", "data"]),
        ('[filter "tool"]\nclean = ./program\nrequired = true', ["add", "data"]),
        ('[filter "a=b"]\nclean = ./program', ["hash-object", "other"]),
        ('[filter "tool"]\nsmudge = ./program', ["archive", "HEAD", "data"]),
        ('[diff "tool"]\ntextconv = ./program', ["log", "-Sfirst"]),
    ],
)
def test_included_configuration_starts_no_program(project, canary, config, command):
    script = f"#!/bin/sh\ntouch {canary}"
    programs = dict.fromkeys(("program", "hooks/post-index-change"), script)
    attributes = "data filter=tool diff=tool\nother filter=a=b"
    project.write({**programs, ".gitconfig": config, ".gitattributes": attributes})
    project.write({"data": "first", "other": ""}).commit()
    for name in programs:
        (project.root / name).chmod(0o755)
    project.git("config", "include.path", "../.gitconfig")
    project.write({"data": "other"})

    assert has_edits(find_project(project.root))
    assert query_git(project.root, *command) is not None
    assert not canary.exists()
    project.write({"data": "third"}).git(*command)
    assert canary.exists()


def test_a_relative_path_entry_does_not_select_the_trees_git(project, canary, monkeypatch):
    commit = project.write({"git": f"#!/bin/sh\n: > {canary}"}).commit()
    (project.root / "git").chmod(0o755)
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("PATH", f".:{os.environ['PATH']}")
    assert find_project(project.root).commit == commit
    assert not canary.exists()


def test_submodules_of_a_commit_come_from_the_users_clone_and_not_from_gitmodules(project, canary, github):
    url = f"{github.env['GITHUB_API_URL']}/private.git"
    project.write({"present/file": "first", "absent/file": "first"})
    for name in ("present", "absent"):
        for command in (["init", "-q"], ["add", "file"], ["commit", "-qm", "First"]):
            project.git("-C", name, *command)
    sections = [f'[submodule "{name}"]\npath = {name}\nurl = {url}' for name in ("present", "absent")]
    commit = project.write({".gitmodules": "\n".join(sections)}).commit()
    (project.root / "absent").rename(canary.with_name("moved"))
    project.write({"present/file": "second"}).git("-C", "present", "commit", "-qam", "Second")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_ALLOW_PROTOCOL", "file:http")
        clone = check_out_commit_copy(find_project(project.root), commit, None).root
    assert (clone / "present/file").read_text() == "first"
    assert list((clone / "absent").iterdir()) == []
    assert github.requests == []


def test_only_one_module_starts_git_on_the_host():
    package = Path(pytest_cireplay.__file__).parent
    offenders = []
    for path in package.rglob("*.py"):
        if path.is_relative_to(package / "guest"):
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.List) and node.elts and ast.unparse(node.elts[0]) == "'git'":
                offenders.append(path.relative_to(package).as_posix())
    assert offenders == []
