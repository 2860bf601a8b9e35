"""The cell's copy has the working tree's files, and the git history that CI's checkout had."""

import shutil

import pytest

pytestmark = pytest.mark.sandbox

HISTORY = "echo saw $(git rev-list --count HEAD) $(git rev-parse --is-shallow-repository) $(git tag)"


def test_copy_has_tracked_files_and_edits_but_no_ignored_files(project):
    tracked = [
        "data/.tox/kept",
        "data/env/pyvenv.cfg",
        "data/__pycache__/kept",
        "forced.log",
        "gone",
        "moved/a",
    ]
    project.write(dict.fromkeys(tracked, "tracked") | {"real/a": "real"})
    project.workflow("""
        echo saw $(basename $PWD) $(find . -name .git -prune -o ! -type d -printf '%P\\n' | LC_ALL=C sort)
        echo saw $(cat inside moved/a)
        echo spoilt > absolute || true; git tag made-by-a-step; rm new
        exit 1
    """)
    project.commit()
    project.write(
        {".gitignore": "*.log", "ignored.log": "", "new": "new ", "venv/pyvenv.cfg": "", "venv/lib": ""}
    )
    (project.root / "gone").unlink()
    shutil.rmtree(project.root / "moved")
    links = {"inside": "new", "absolute": project.root / "new", "dangles": "ignored.log", "moved": "real"}
    for name, target in links.items():
        (project.root / name).symlink_to(target)
    before = project.contents()
    result = project.run()
    assert result.seen == [
        "widget .gitignore absolute ci.yml dangles data/.tox/kept data/__pycache__/kept data/env/pyvenv.cfg "
        "forced.log inside moved new real/a",
        "new real",
    ]
    dangling = [
        difference["name"]
        for difference in result.differences("commit")
        if difference["local"] == "a dangling link"
    ]
    assert dangling == ["absolute", "dangles"]
    assert project.contents() == before


@pytest.mark.slow
def test_history_matches_checkout_and_step_can_fetch_more_offline(project, place):
    for tag in ("v1", "v2", "v3"):
        project.write({"version": tag}).commit()
        project.git("tag", "-am", tag, tag)
    project.commit()
    project.write({"version": "edited"})

    def run_commands(*lines, **checkout):
        script = "\n".join(["export GIT_ALLOW_PROTOCOL=file", *lines, "exit 1"])
        return project.workflow("true", script, checkout=checkout).run(*place).seen

    assert run_commands(HISTORY, "git archive HEAD > /dev/null", "echo saw $(cat version)") == [
        "1 true",
        "edited",
    ]
    assert run_commands(HISTORY, **{"fetch-depth": 2}) == ["2 true"]
    assert run_commands(HISTORY, "echo saw $(git describe --abbrev=0)", **{"fetch-depth": 0}) == [
        "4 false v1 v2 v3",
        "v3",
    ]
    fetch_commands = [HISTORY, "git fetch --tags", "echo saw $(git tag)", "git fetch --unshallow", HISTORY]
    assert run_commands(*fetch_commands) == ["1 true", "v1 v2 v3", "4 false v1 v2 v3"]
    # CI would have the edits committed, and only what its steps change is dirty.
    edit_commands = ["git diff --exit-code", "echo made > version", "echo saw $(git status --porcelain)"]
    assert run_commands(*edit_commands) == ["M version"]


def test_submodule_that_is_not_checked_out_is_an_empty_directory_even_without_gitmodules(project):
    project.workflow("echo saw $(ls -d vendor/*) $(git status --porcelain); exit 1").commit()
    project.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor/tool")
    project.git("commit", "-qm", "Add a submodule")
    (project.root / "vendor/tool").mkdir(parents=True)
    assert project.run().seen == ["vendor/tool"]


def test_all_files_have_one_mtime_and_git_sees_them_as_committed(project):
    project.write({".gitattributes": "*.csv eol=crlf", "a.csv": "a\n", "source": "1", "target": "1"})
    project.workflow("""
        echo saw $(stat -c %y a.csv source target | uniq | wc -l) $(git ls-files 'n*') $(cat source)
        git diff-index --quiet HEAD && echo saw clean
        exit 1
    """).commit()
    assert project.run().seen == ["1 1", "clean"]
    project.write({"source": "2", "new": ""})
    assert project.run().seen == ["1 new 2", "clean"]


def test_newly_ignored_file_is_removed_from_git_objects(project):
    script = "echo saw $(git cat-file --batch --batch-all-objects | grep -ac '^TOKEN='); exit 1"
    project.workflow(script).commit()
    assert project.write({".env": "TOKEN=1"}).run().seen == ["1"]
    assert project.write({".gitignore": ".env"}).run().seen == ["0"]


def test_checkout_inputs_select_files_and_no_checkout_gives_none(project):
    script = "echo saw files: $(ls -A | LC_ALL=C sort) $(git status --porcelain 2> /dev/null); exit 1"
    project.write({"src/a": "", "docs/b": ""})
    project.workflow(script, checkout={"sparse-checkout": "src"}).commit()
    assert project.run().seen == ["files: .git ci.yml src"]
    job = {"runs-on": "ubuntu-latest", "steps": [{"run": f"{script}\npytest"}]}
    project.write({"ci.yml": {"on": "push", "jobs": {"test": job}}})
    assert project.run().seen == ["files:"]
