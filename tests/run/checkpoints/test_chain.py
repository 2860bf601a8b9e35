"""A warm run gives the same result as a cold run, and repeats no work."""

import itertools
import os
import random
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
from support.cache import expire_package_cutoffs
from support.project import PYPROJECT, PYTHON
from support.wheels import make_wheel
from uv import find_uv_bin

pytestmark = pytest.mark.sandbox

SETUP_PYTHON = {"uses": "actions/setup-python@v5", "with": {"python-version": PYTHON}}

FILES = {
    "pkg/core.py": "VALUE = 0\n",
    "pkg/version.py": "VERSION = 0\n",
    "pkg/fast.c": "0\n",
    "tests/check.py": "CASE = 0\n",
    "tests/requirements.txt": "0\n",
    "template.txt": "0\n",
    "scratch/used.txt": "0\n",
    "tool.sh": "0\n",
    "Makefile": "generated.txt: generated.in\n\tcp generated.in generated.txt\n",
    "generated.in": "0\n",
    "generated.txt": "0\n",
    "measured.bin": "0\n",
    "packages.txt": "cireplay-a\n",
    "pyproject.toml": '[tool.uv]\nrequired-version = "0.9.0"\n',
    ".python-version": "3.11\n",
    "build.py": """
        import glob, os, shutil
        site = os.path.expanduser("~/site-packages")
        os.makedirs(site)
        for module in glob.glob("pkg/*.py"):
            shutil.copy(module, site)
        for source in glob.glob("pkg/*.c"):
            open(source[:-1] + "so", "w").write("compiled " + open(source).read())
        open(site + "/METADATA", "w").write(open("pkg/version.py").read() + open("tests/requirements.txt").read())
    """,
}
# Plain bash has no actions, so `get_tool_versions` gives the expected result of these.
TOOL_STEPS = [{"uses": "astral-sh/setup-uv@v6"}, "uv --version > ~/.uv-version"]
STEPS = [
    "make generated.txt; stat -c %s measured.bin > ~/size",
    "grep -q cireplay packages.txt",  # Its read must not hide that of the next step.
    'uv pip install --no-config --target ~/packages -r packages.txt --index-url "$INDEX_URL"',
    "cp tests/requirements.txt ~/required; [ -f flag ] && echo on > ~/flag || true",
    "[ -x tool.sh ] && touch ~/executable; [ -s tool.sh ] && touch ~/filled; echo more >> ~/required",
    "python -B build.py",
    "sed -i s/^/filled-/ template.txt; mv scratch/used.txt ~/used; rm -r scratch; ln -s used ~/link",
]
# It prints the state, and then modifies it as a test might.
CHECK = """
    echo saw $(python -B "$GITHUB_WORKSPACE/state.py")
    echo saw $(cat ~/.uv-version) $(ls /opt/hostedtoolcache/Python | cut -d. -f1,2)
    echo spoilt >> ~/required; rm ~/used; echo spoilt > pkg/core.py; mkdir -p scratch ~/new; rm -r tests
    exit 1
"""
STATE = """
    import os, pathlib
    home = pathlib.Path.home()
    own = [path for path in home.iterdir() if path.name[0] != "." and path.name != "work"]
    paths = [*own, *home.glob("site-packages/*"), *home.glob("packages/*.py"), *pathlib.Path().rglob("*")]
    for path in sorted(paths, key=str):
        if path.name not in ("ci.yml", "build.py", "state.py"):
            text = path.read_text().split() if path.is_file() else "/"
            print(str(path).replace(str(home), "~"), os.access(path, os.X_OK), ",".join(text), ";")
"""


def create_rewrite_edit(name):
    """Return an edit that rewrites the file `name`, and preserves its size and mtime if it exists."""

    def edit(root, number):
        path = root / name
        before = path.stat() if path.exists() else None
        path.write_text(f"{path.stem} = {number:03}\n")
        if before:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    return edit


def create_toggle_edit(name):
    def edit(root, number):
        if (root / name).exists():
            (root / name).unlink()
        else:
            (root / name).write_text(f"{number}\n")

    return edit


def create_swap_edit(name, first, second):
    def edit(root, number):
        text = (root / name).read_text()
        (root / name).write_text(
            text.replace(first, second) if first in text else text.replace(second, first)
        )

    return edit


def revert_edits(root, number):
    for name in ("pkg/core.py", "pkg/version.py", "tests/requirements.txt", "template.txt", "tool.sh"):
        (root / name).write_text(FILES[name])


EDITS = {
    "module": create_rewrite_edit("pkg/core.py"),
    "test": create_rewrite_edit("tests/check.py"),
    "requirements": create_rewrite_edit("tests/requirements.txt"),
    "module that the build reads": create_rewrite_edit("pkg/version.py"),
    "file that a step changes": create_rewrite_edit("template.txt"),
    "file that a step moves": create_rewrite_edit("scratch/used.txt"),
    "file in a directory that a step removes": create_toggle_edit("scratch/more.txt"),
    "new module": create_toggle_edit("pkg/more.py"),
    "extension": create_toggle_edit("pkg/fast.c"),
    "file that a step looks for": create_toggle_edit("flag"),
    "emptied": lambda root, number: (root / "tool.sh").write_text(""),
    "chmod": lambda root, number: (root / "tool.sh").chmod((root / "tool.sh").stat().st_mode ^ 0o111),
    "undo": revert_edits,
    "prerequisite of make": create_rewrite_edit("generated.in"),
    "size": lambda root, number: (root / "measured.bin").write_text("0" * (number + 2)),
    "packages": create_swap_edit("packages.txt", "cireplay-a", "cireplay-b"),
    "required-version": create_swap_edit("pyproject.toml", "0.9.0", "0.9.1"),
    ".python-version": create_swap_edit(".python-version", "3.11", "3.12"),
}


def run_in_bash(project, directory, index):
    """Return what the steps see under plain bash, in a new copy."""
    shutil.rmtree(directory, ignore_errors=True)
    copy = shutil.copytree(project.root, directory / "work", ignore=shutil.ignore_patterns(".pytest_cache"))
    checkout_time = time.time()
    for path in copy.rglob("*"):
        os.utime(path, (checkout_time, checkout_time))
    env = {"HOME": str(directory), "GITHUB_WORKSPACE": str(copy), "INDEX_URL": index.url}
    env["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}"
    env["UV_PYTHON"] = sys.executable
    for step in STEPS:
        subprocess.run(["bash", "-ec", step], cwd=copy, env=env, check=True)
    result = subprocess.run(["bash", "-ec", CHECK], cwd=copy, env=env, capture_output=True, text=True)
    return result.stdout.splitlines()[0].removeprefix("saw ")


def get_tool_versions(project):
    uv_version = tomllib.loads((project.root / "pyproject.toml").read_text())["tool"]["uv"][
        "required-version"
    ]
    pythons = sorted({(project.root / ".python-version").read_text().strip(), PYTHON})
    return " ".join(["uv", uv_version, *pythons])


def test_warm_run_after_random_edits_matches_cold_bash_run(project, index, tmp_path, system):
    def publish_release(root, number):
        for name in ("cireplay-a", "cireplay-b"):
            index.add(name, f"{number}.0")
        expire_package_cutoffs(project.cache)

    edits = {**EDITS, "release": publish_release}
    publish_release(project.root, 0)
    set_index = f'echo INDEX_URL={index.url} >> "$GITHUB_ENV"'
    project.write({**FILES, "state.py": STATE}).workflow(SETUP_PYTHON, set_index, *TOOL_STEPS, *STEPS, CHECK)
    rng = random.Random(1)
    # Each edit is also made alone, since a second one could mask a missed invalidation.
    rounds = [[name] for name in edits] + [rng.sample(sorted(edits), 3) for _ in range(2)]
    if "--ci-system=host" not in system:  # Which edit invalidates what does not depend on the system.
        rounds = list(itertools.batched(rng.sample(sorted(edits), len(edits)), 7, strict=False))
    rng.shuffle(rounds)
    options = [*system, f"--index={index.url}={index.url}"]
    project.run(*options)
    for number, names in enumerate(rounds, 1):
        for name in names:
            edits[name](project.root, number)
        result = project.run(*options)
        expected = [run_in_bash(project, tmp_path / "cold", index), get_tool_versions(project)]
        assert result.seen == expected, rounds[:number]
        assert (result.cell["environment_age"] is None) == ("release" in names), rounds[:number]


def test_install_after_untraced_step_reruns_only_if_that_output_changes(project, index):
    index.add("cireplay-a", "1.0")
    project.env["PIP_EXTRA_INDEX_URL"] = index.url
    untraced = 'echo "SIZE=$(stat -c %s data)" >> "$GITHUB_ENV"; head -c 1 data > ~/first'
    check = "python -c 'import cireplay_a'; echo saw $SIZE $(cat ~/first data); exit 1"
    project.workflow(SETUP_PYTHON, untraced, "pip install cireplay-a", "test -s data", check)

    def run_with(data):
        index.requests.clear()
        return *project.write({"data": data}).run().seen, bool(index.requests)

    assert run_with("aa") == ("2 aaa", True)
    assert run_with("ab") == ("2 aab", False)
    assert run_with("bb") == ("2 bbb", True)
    assert run_with("bbb") == ("3 bbbb", True)
    assert run_with("bbc") == ("3 bbbc", False)


@pytest.mark.slow
def test_run_resumes_at_first_step_that_depends_on_the_edit(project, place):
    """Each install appends a random token. In a container, that file is outside the cell's directory."""
    words = "/var/tmp/words"
    steps = [f"pip install --no-index -r {name}; echo $SRANDOM >> {words}" for name in ("first", "second")]
    project.write({"first": "#1", "second": "#1", "third": "1"})
    project.workflow(*steps, f"echo saw $(cat {words} third); echo spoilt >> {words}; exit 1")

    def run_after_edits(edits, *options):
        return project.write(edits).run(*place, *options).seen[0].split()

    first, second, _ = run_after_edits({})
    assert run_after_edits({"third": "2"}) == [first, second, "2"]
    same, other, _ = run_after_edits({"second": "#2"})
    assert (same, other == second) == (first, False)
    assert run_after_edits({}, "--ci-refresh")[0] != first


@pytest.mark.slow
def test_files_written_by_tests_do_not_reach_next_run(project, place):
    test = """
        import os, pathlib, re, unittest, installed
        settings = pathlib.Path("/etc/xdg/pip/pip.conf").read_text()
        downloads = pathlib.Path(re.search("cache-dir = (.*)", settings)[1])
        files = [pathlib.Path.home() / "left", pathlib.Path("/tmp/left"), pathlib.Path("/dev/shm/left"), downloads / "left"]

        class Test(unittest.TestCase):
            def test_a(self):
                self.assertEqual([file for file in files if file.exists()], [])
                self.assertEqual(installed.VALUE, 1)
                for file in files:
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.touch()
                os.truncate(installed.__spec__.cached, 20)
                pathlib.Path(installed.__file__).write_text("VALUE = 2")
    """
    install = """
        site=$(python -c 'import site; print(site.getsitepackages()[0])')
        mkdir -p "$site" && echo 'VALUE = 1' > "$site/installed.py" && python -c 'import installed'
    """
    project.write({"test_a.py": test}).workflow("true", install, "python -m unittest")
    runs = [project.run(*place) for _ in range(2)]
    assert [result.cell["reason"] for result in runs] == ["1 passed", "1 passed"], runs[1].text
    assert runs[1].cell["environment_age"] is not None


@pytest.mark.slow
def test_pip_rebuilds_when_build_input_changes_and_warm_run_makes_no_index_request(project, index):
    for version in ("1.0", "2.0"):
        index.add("cireplay-a", version)
    index.add("cireplay-b", "1.0")
    setup = """
        from setuptools import setup
        requirements = open("tests/requirements.txt").read().split()
        setup(name="widget", version=open("VERSION").read(), py_modules=["widget"], install_requires=requirements)
    """
    check_step = "echo saw $(python -I tests/look.py); exit 1"
    script = "import widget, cireplay_a as a, importlib.metadata as m; print(widget.VALUE, a.VERSION, m.version('widget'))"
    files = {"setup.py": setup, "VERSION": "1", "widget.py": "VALUE = 1", "tests/look.py": script}
    project.write({**files, "tests/requirements.txt": "cireplay-a==1.0", "empty.txt": ""})
    project.workflow(
        SETUP_PYTHON,
        "pip install setuptools wheel -r empty.txt",
        "pip install --no-build-isolation .",
        check_step,
    )
    project.env["PIP_EXTRA_INDEX_URL"] = index.url
    assert project.run().seen == ["1 1.0 1"]

    index.requests.clear()
    assert project.write({"tests/look.py": f"{script}; print('edited')"}).run().seen == ["1 1.0 1 edited"]
    assert index.requests == []

    edits = {"widget.py": "VALUE = 2", "VERSION": "2", "tests/requirements.txt": "cireplay-a==2.0"}
    assert project.write(edits).run().seen == ["2 2.0 2 edited"]
    assert "cireplay-b" in project.write({"empty.txt": "cireplay-b"}).run().cell["packages"]


@pytest.mark.slow
def test_uv_sync_does_not_reuse_stale_wheel(project):
    project.write({"pyproject.toml": PYPROJECT, "src/widget/__init__.py": "VALUE = 1"})
    subprocess.run(
        [find_uv_bin(), "lock", "--no-config", "--python", sys.executable],
        cwd=project.root,
        env=project.env,
        check=True,
    )
    check_step = "echo saw $(.venv/bin/python -c 'import widget; print(widget.VALUE)') $(ls .venv/lib/*/*/widget/*.py | wc -l); exit 1"
    setup_uv = {"uses": "astral-sh/setup-uv@v6"}
    project.workflow(setup_uv, "uv sync --locked --no-editable", check_step)
    assert project.run().seen == ["1 1"]
    assert project.write({"src/widget/__init__.py": "VALUE = 2"}).run().seen == ["2 1"]
    assert project.write({"src/widget/more.py": ""}).run().seen == ["2 2"]

    # The editable install does not read the module, so its checkpoint outlasts the edit.
    project.workflow(setup_uv, "uv sync --locked", f"uv sync --locked --no-editable; {check_step}")
    project.write({"src/widget/__init__.py": "from widget.more import VALUE"})
    for value in "34":
        assert project.write({"src/widget/more.py": f"VALUE = {value}"}).run().seen == [f"{value} 2"]


@pytest.mark.slow
def test_reflink_copy_by_build_counts_as_read(project, tmp_path):
    image, disk = tmp_path / "image", tmp_path / "disk"
    disk.mkdir()
    mount_command = f"truncate -s 500M {image} && mkfs.xfs -q {image} && mount -o loop {image} {disk}"
    if subprocess.run(mount_command, shell=True, capture_output=True).returncode:
        pytest.skip("needs mkfs.xfs, and permission to mount")
    try:
        project.env["CIREPLAY_CACHE_DIR"] = str(disk)
        backend = 'import os\nfrom flit_core.buildapi import *\nos.system("cp value ~/copied")'
        pyproject = PYPROJECT.replace('"flit_core.buildapi"', '"backend"\nbackend-path = ["."]')
        project.write({"pyproject.toml": pyproject, "backend.py": backend, "widget.py": ""})
        project.workflow(SETUP_PYTHON, "pip install .", "echo saw $(cat ~/copied); exit 1")
        assert [project.write({"value": value}).run().seen for value in "12"] == [["1"], ["2"]]
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_bare_matrix_sees_edits_new_files_and_changed_requirements(project, tmp_path):
    for name, version in (("cireplay-a", "1.0"), ("cireplay-a", "2.0"), ("cireplay-b", "1.0")):
        make_wheel(tmp_path / "wheels", name, version)
    project.env["PIP_FIND_LINKS"] = str(tmp_path / "wheels")
    script = """
        import importlib.util, sys, widget, cireplay_a
        found = [name for name in ("widget.more", "cireplay_b") if importlib.util.find_spec(name)]
        print("saw", widget.VALUE, cireplay_a.VERSION, *found)
        sys.exit(1)
    """
    project.write({"src/widget/__init__.py": "VALUE = 1", "test/smoke_test.py": script}).matrix()

    def run_after_edits(edits):
        return project.write(edits).run("test/smoke_test.py", source="matrix.json").seen[0]

    pyproject_template = PYPROJECT + "dependencies = {}"
    assert (
        run_after_edits({"pyproject.toml": pyproject_template.format(["cireplay-a==1.0", "cireplay-b"])})
        == "1 1.0 cireplay_b"
    )
    assert run_after_edits({"src/widget/__init__.py": "VALUE = 2"}) == "2 1.0 cireplay_b"
    assert run_after_edits({"src/widget/more.py": ""}) == "2 1.0 widget.more cireplay_b"
    (project.root / "src/widget/more.py").unlink()
    assert run_after_edits({"pyproject.toml": pyproject_template.format(["cireplay-a==2.0"])}) == "2 2.0"


@pytest.mark.slow
def test_changed_setting_or_replaced_interpreter_invalidates_all_checkpoints(project, tmp_path):
    python = tmp_path / "bin" / f"python{PYTHON}"
    python.parent.mkdir()
    python.symlink_to(shutil.copy(Path(sys.executable).resolve(), tmp_path))
    project.env["PATH"] = f"{python.parent}:{os.environ['PATH']}"
    project.workflow(SETUP_PYTHON, "echo $FLAVOUR > ~/built", "echo saw $(cat ~/built); exit 1")
    for value in "ab":
        project.write({"pyproject.toml": f'[tool.cireplay]\nenv = {{ FLAVOUR = "{value}" }}'})
        assert project.run().seen == [value]
    os.utime(python, (1e9, 1e9))
    result = project.run()
    assert (result.seen, result.cell["environment_age"]) == (["b"], None)


def test_server_started_by_step_is_available_in_every_run(project):
    serve = "mkfifo ~/pipe; (while true; do echo served > ~/pipe; done) &"
    project.workflow(SETUP_PYTHON, serve, "echo saw $(timeout 20 head -1 ~/pipe); exit 1")
    assert [project.run().seen for _ in range(2)] == [["served"], ["served"]]


def test_corrupt_cell_is_repaired_and_refresh_repairs_shared_cache(project, tmp_path):
    project.env["CIREPLAY_CACHE_DIR"] = str(tmp_path / "damaged")
    cache = project.cache
    check = 'grep -q whole ~/made data && git log -1 && "$CIREPLAY_UV" --version && python -c "import pip"'
    project.write({"data": "whole"}).workflow(SETUP_PYTHON, "cp data ~/made", check).commit()
    assert project.run().code == 0

    def corrupt_files(*patterns):
        for pattern in patterns:
            files = [path for path in cache.glob(pattern) if path.is_file()]
            assert files, pattern
            for file in files:
                file.chmod(0o755)
                file.write_text('{"half')

    corrupt_files("cells/*/state/**/widget/data")
    assert project.run().code == 0
    corrupt_files(
        "cells/*/*.json", "layers/*/*/*.json", "trees/*/index", "interpreters/*", "tools/uv-*/bin/uv"
    )
    assert project.run().code == 0
    corrupt_files("histories/**/*", "tools/pip-*/**/pip/__init__.py", "layers/**/runner/made")
    assert project.run().code == 1
    result = project.run("--ci-refresh")
    assert result.code == 0, result.text


def test_edit_during_replay_does_not_produce_stale_checkpoint(project, index):
    """The file is edited during the first cell's index request, while the second cell is queued."""
    source, swap = project.root / "value", project.root / ".value.swp"
    index.add("cireplay-a", "1.0")
    index.before_answer = lambda path: swap.exists() and (swap.unlink(), source.write_text("2"))
    build = (
        f"""cp value ~/built; python -c 'import urllib.request as r; r.urlopen("{index.url}/cireplay-a")'"""
    )
    project.write({"value": "1", swap.name: ""})
    project.workflow(SETUP_PYTHON, build, "echo saw $(cat ~/built); exit 1", matrix={"n": [1, 2]})

    def get_outputs():
        result = project.run("--ci-jobs=1", "--ci-network=host")
        return [cell["output"] for cell in result.cells.values()]

    assert get_outputs() == ["saw 1", "saw 2"]
    source.write_text("1")
    assert get_outputs() == ["saw 1", "saw 1"]
