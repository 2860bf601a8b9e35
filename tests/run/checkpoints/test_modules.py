"""An edited module replaces its installed copy only where a rebuild would have the same effect."""

import random

import pytest
from support.project import PYPROJECT

from pytest_cireplay.run.checkpoints.files import StaleCheckpointError
from pytest_cireplay.run.checkpoints.modules import replace_installed
from pytest_cireplay.run.tree.plain import compute_file_digest

pytestmark = pytest.mark.sandbox

SETUP_PYTHON = {"uses": "actions/setup-python@v5", "with": {"python-version": "3.11"}}
CHECK_SCRIPT = """
    import importlib.metadata as m, base64, hashlib, widget.core, widget.other, widget.made
    [core] = [file for file in m.files("widget") if file.name == "core.py"]
    is_recorded = base64.urlsafe_b64encode(hashlib.sha256(core.read_binary()).digest()).decode()[:-1] == core.hash.value
    print("saw", m.version("widget"), widget.core.VALUE, widget.other.VALUE, widget.made.VALUE, is_recorded)
    print("saw", widget.made.BUILD)
"""
SETUP = """
    import os, setuptools, subprocess
    from setuptools.command.build_py import build_py
    version = open("widget/version.py").read().split()[-1]

    class Build(build_py):
        def run(self):
            super().run()
            value = {value}
            open(f"{{self.build_lib}}/widget/made.py", "w").write(f"{{value}}\\nBUILD = {{os.urandom(8)!r}}")

    setuptools.setup(name="widget", version=version, packages=["widget"], cmdclass={{"build_py": Build}})
"""
READ_BUILD_COPY = 'open(f"{self.build_lib}/widget/source.py").read()'
READ_WITH_SUBPROCESS = 'subprocess.check_output(["cat", "widget/source.py"], text=True)'
MODULES = ("core", "other", "version", "source")


def write_widget_project(project, value):
    files = {f"widget/{name}.py": "VALUE = 1" for name in ("__init__", *MODULES)}
    project.write({**files, "setup.py": SETUP.format(value=value), "look.py": CHECK_SCRIPT})
    installs = ("pip install wheel", "pip install --no-build-isolation .")
    return project.workflow(SETUP_PYTHON, *installs, "python -I look.py; exit 1")


def test_tests_see_same_modules_as_after_rebuild(project):
    write_widget_project(project, READ_BUILD_COPY)
    values = dict.fromkeys(MODULES, 1)
    rng = random.Random(1)
    rounds = [["core"], ["other"], ["version"], ["core", "other"], ["source"], ["core"]]
    rng.shuffle(rounds)
    build = project.run().seen[1]
    for number, names in enumerate(rounds, 2):
        values |= dict.fromkeys(names, number)
        result = project.write({f"widget/{name}.py": f"VALUE = {number}" for name in names}).run()
        assert result.seen[0] == "{version} {core} {other} {source} True".format(**values)
        assert (result.seen[1] != build) == bool({"version", "source"} & set(names)), names
        build = result.seen[1]


@pytest.mark.slow
def test_build_that_starts_unknown_program_reruns(project):
    write_widget_project(project, READ_WITH_SUBPROCESS).run()
    assert project.write({"widget/source.py": "VALUE = 2"}).run().seen[0] == "1 1 1 2 True"


@pytest.mark.parametrize(
    ("installed", "copied"),
    [(["widget/core.py", "widget/alias.py"], ["widget/core.py"]), (["widget/core.py"], [])],
)
def test_module_installed_by_unreported_copy_requires_rebuild(tmp_path, installed, copied):
    site = "lib/site-packages"
    files = {f"{site}/{path}": "VALUE = 1" for path in installed}
    files[f"{site}/widget-1.dist-info/direct_url.json"] = '{"dir_info": {}}'
    files[f"{site}/widget-1.dist-info/RECORD"] = "".join(f"{path},,9\n" for path in installed)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    old = compute_file_digest(tmp_path, f"{site}/widget/core.py")
    with pytest.raises(StaleCheckpointError):
        replace_installed(tmp_path, files, "widget/core.py", old, b"VALUE = 2", copied)


def test_isolated_build_of_latest_pip_is_skipped(project):
    project.write(
        {"pyproject.toml": PYPROJECT, "src/widget/__init__.py": "", "src/widget/core.py": "print('saw 1')"}
    )
    project.workflow(
        SETUP_PYTHON,
        "pip install .",
        "python -m widget.core; stat -c 'saw %y' $pythonLocation/lib/*/*/widget-*/METADATA; exit 1",
    )
    _, built = project.run().seen
    assert project.write({"src/widget/core.py": "print('saw 2')"}).run().seen == ["2", built]


def test_bare_matrix_skips_rebuild_although_it_removes_source_directory(project):
    check_script = "import os, widget.core as c; print('saw', c.VALUE, os.stat(os.path.dirname(c.__file__) + '/__init__.py').st_mtime_ns); exit(1)"
    project.write(
        {"pyproject.toml": PYPROJECT, "widget/__init__.py": "", "smoke_test.py": check_script}
    ).matrix()
    observed = [
        project.write({"widget/core.py": f"VALUE = {value}"})
        .run("smoke_test.py", source="matrix.json")
        .seen[0]
        .split()
        for value in (1, 2)
    ]
    assert observed[1] == ["2", observed[0][1]]
