"""Projects of each kind are built and tested as installed, with no configuration."""

import pytest
from support.project import PYPROJECT, PYTHON
from support.wheels import make_wheel

INSTALLED = """
    import widget

    def test_installed():
        assert "site-packages" in widget.__file__
        assert widget.VALUE == 1
"""
SETUPTOOLS = """
    [build-system]
    requires = ["setuptools", {requires}]
    build-backend = "setuptools.build_meta"

    [project]
    name = "widget"
    {version}

    [tool.setuptools]
    packages = ["widget"]
"""
EXTENSION = """
    #include <Python.h>
    static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, NULL};
    PyMODINIT_FUNC PyInit__native(void) {
        PyObject *made = PyModule_Create(&module);
        PyModule_AddStringConstant(made, "AGAINST", AGAINST);
        return made;
    }
"""


@pytest.mark.slow
def test_one_matrix_runs_on_each_interpreter(project):
    versions = ["3.8", "3.9", "3.12", "3.14t"]
    project.write({"test_a.py": "def test_a(): pass", "matrix.yml": f"python: [{', '.join(versions)}]"})
    ran = project.replay(source="matrix.yml")
    assert ran.code == 0, ran.text
    had = [cell["python"] for cell in ran.cells.values()]
    assert [version.rpartition(".")[0] + "t" * version.endswith("t") for version in had] == versions


def test_unavailable_interpreter_is_an_error_without_a_fallback(project):
    ran = project.write({"test_a.py": "def test_a(): pass"}).matrix({"python": "3.99"}).replay()
    assert (ran.code, ran.cell["outcome"], ran.cell["python"]) == (1, "error", None)
    assert "Python 3.99 is not on this machine" in ran.cell["reason"]


@pytest.mark.parametrize("directory", ["widget", "src/widget"])
@pytest.mark.slow
def test_the_source_does_not_shadow_the_installed_package(project, directory):
    project.write(
        {"pyproject.toml": PYPROJECT, f"{directory}/__init__.py": "VALUE = 1", "tests/test_a.py": INSTALLED}
    )
    before = project.matrix().contents()
    assert project.replay().tests == {"tests/test_a.py::test_installed": "passed"}
    assert project.contents() == before


def test_tests_inside_the_package_still_run(project):
    inner = {
        "widget/__init__.py": "",
        "widget/tests/__init__.py": "",
        "widget/tests/test_a.py": "def test_a(): pass",
    }
    ran = project.write({"pyproject.toml": PYPROJECT, **inner}).matrix().replay()
    assert ran.tests == {"widget/tests/test_a.py::test_a": "passed"}


def test_a_sibling_of_a_uv_workspace_is_not_taken_from_the_index(project):
    files = {
        "pyproject.toml": '[tool.uv]\nworkspace.members = ["libs/*"]\nsources.six.workspace = true',
        "libs/six/pyproject.toml": PYPROJECT.replace("widget", "six"),
        "libs/six/six.py": "OURS = True",
        "libs/widget/pyproject.toml": PYPROJECT + 'dependencies = ["six"]',
        "libs/widget/widget.py": "",
        "libs/widget/test_a.py": "import six\ndef test_a(): assert six.OURS",
    }
    project.write(files).matrix().commit()
    ran = project.replay(source="../../matrix.json", cwd="libs/widget")
    assert (ran.code, ran.cell["packages"]["six"]) == (0, "1.0"), ran.text


def test_a_subdirectory_of_a_monorepo_with_spaces_and_accents(project):
    files = {"pyproject.toml": PYPROJECT, "widget/__init__.py": "VALUE = 1", "tests/test_a.py": INSTALLED}
    files["tests/test_b.py"] = "def test_shared(): assert open('../../shared.txt').read() == 'yes'"
    project.write({f"libs/café au lait/{name}": text for name, text in files.items()} | {"shared.txt": "yes"})
    project.matrix().commit()
    ran = project.replay(source="../../matrix.json", cwd="libs/café au lait")
    assert set(ran.tests.values()) == {"passed"}
    assert len(ran.tests) == 2


@pytest.mark.slow
def test_a_version_from_git_tags_and_a_submodule(project, tmp_path):
    library = type(project)(tmp_path / "library", project.env).write({"data.txt": "from the submodule"})
    library.commit()
    pyproject = SETUPTOOLS.format(requires='"setuptools-scm"', version='dynamic = ["version"]')
    test = "def test_a(): assert open('vendor/data.txt').read() == 'from the submodule'"
    project.write(
        {
            "pyproject.toml": f"{pyproject}\n    [tool.setuptools_scm]",
            "widget/__init__.py": "",
            "test_a.py": test,
        }
    )
    project.matrix().commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.root), "vendor")
    project.commit()
    for tag in ("2.5", "2.6"):
        project.git("commit", "--allow-empty", "-m", tag)
        project.git("tag", "-a", f"v{tag}", "-m", tag)
        ran = project.replay()
        assert (ran.cell["outcome"], ran.cell["packages"]["widget"]) == ("passed", tag)
    project.git("submodule", "deinit", "vendor")
    assert project.replay().cell["packages"]["widget"] == "2.6"


@pytest.mark.slow
def test_an_extension_is_built_for_each_cell_against_that_cells_packages(project, tmp_path):
    for version in ("1.0", "2.0", "3.0"):
        make_wheel(tmp_path / "wheels", "cireplay-abi", version)
    pyproject = SETUPTOOLS.format(requires='"cireplay-abi"', version='version = "1.0"')
    project.write(
        {
            "pyproject.toml": pyproject + '\n    [tool.cireplay]\n    install = ["cireplay-abi=={abi}"]',
            "setup.py": """
                import cireplay_abi
                from setuptools import Extension, setup
                macros = [("AGAINST", f'"{cireplay_abi.VERSION}"')]
                setup(ext_modules=[Extension("widget._native", ["widget/native.c"], define_macros=macros)])
            """,
            "widget/__init__.py": "",
            "widget/native.c": EXTENSION,
            "tests/test_a.py": """
                import cireplay_abi
                from widget import _native
                def test_a(): assert _native.AGAINST == cireplay_abi.VERSION
            """,
        }
    )
    ran = project.matrix({"abi": "1.0"}, {"abi": "2.0"}).replay(
        env={"PIP_FIND_LINKS": str(tmp_path / "wheels")}
    )
    assert ran.code == 0, ran.text
    assert [cell["packages"]["cireplay-abi"] for cell in ran.cells.values()] == ["1.0", "2.0"]


@pytest.mark.slow
def test_a_failed_build_is_that_cells_error_with_the_compilers_line(project):
    setup = "from setuptools import *\nsetup(name='widget', ext_modules=[Extension('native', ['native.c'])])"
    ran = project.write({"setup.py": setup, "native.c": "#error needs C++20\n"}).matrix().replay()
    assert ran.cell["outcome"] == "error"
    assert "#error needs C++20" in ran.cell["reason"]


@pytest.mark.parametrize(
    "declaration",
    ['[project.optional-dependencies]\ntest = ["six"]', '[dependency-groups]\ndev = ["six"]'],
)
@pytest.mark.slow
def test_the_test_extra_or_group_is_installed(project, declaration):
    files = {
        "pyproject.toml": PYPROJECT + declaration,
        "widget.py": "",
        "test_a.py": "import six\ndef test_a(): pass",
    }
    assert project.write(files).matrix().replay().code == 0


def test_a_released_project_is_not_shadowed_by_its_source(project, tmp_path):
    make_wheel(tmp_path / "dist", "widget", "0.9", files={"widget/__init__.py": "VALUE = 1"})
    configuration = '[tool.cireplay]\nproject = "../dist/widget-*.whl"'
    project.write(
        {"pyproject.toml": PYPROJECT + configuration, "widget/__init__.py": "", "tests/test_a.py": INSTALLED}
    )
    assert project.cireplay("trust").code == 0  # The wheel lies outside the tree.
    ran = project.matrix().replay()
    assert (ran.cell["outcome"], ran.cell["packages"]["widget"]) == ("passed", "0.9")


@pytest.mark.parametrize(
    ("script", "outcome"), [("print('fine')", "passed"), ("raise OSError('no')", "failed")]
)
@pytest.mark.slow
def test_a_smoke_test_that_is_a_plain_script_runs_as_one(project, script, outcome):
    ran = project.write({"test/smoke_test.py": script}).matrix().replay("test/smoke_test.py")
    assert ran.tests == {"python test/smoke_test.py": outcome}


@pytest.mark.parametrize(
    ("python", "pytest_version"), [("3.8", "6.0"), ("3.9", "7"), (PYTHON, "8"), (PYTHON, "9")]
)
@pytest.mark.slow
def test_each_inner_pytest_reports_its_tests(project, python, pytest_version):
    project.write(
        {
            "pyproject.toml": f'[tool.cireplay]\ninstall = ["pytest=={pytest_version}.*"]',
            "test_a.py": "def test_a(): pass\ndef test_b(): raise KeyError('k')",
        }
    )
    ran = project.matrix({"python": python}).replay()
    assert ran.cell["packages"]["pytest"].startswith(f"{pytest_version}.")
    assert [(test["outcome"], test["message"]) for test in ran.cell["tests"]] == [
        ("passed", None),
        ("failed", "KeyError: 'k'"),
    ]


def test_an_existing_environment_is_used_as_it_is(project):
    import sys

    project.write(
        {
            "pyproject.toml": PYPROJECT,
            "widget.py": "",
            "test_a.py": "import widget, docker\ndef test_a(): pass",
        }
    )
    ran = project.matrix({"python": "3.8"}).replay("--ci-python", sys.executable, "--", "-p", "no:randomly")
    assert ran.cell["outcome"] == "passed"
    assert "widget" not in ran.cell["packages"]
    assert ran.differences("python")[0]["ci"] == "3.8"
