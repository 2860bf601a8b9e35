"""`pytest --ci-replay` feels like pytest."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support.project import PYTHON

TESTS = """
    import os
    import pytest

    def test_good():
        pass

    @pytest.mark.slow
    def test_bad():
        assert 1 + 1 == 3

    @pytest.mark.skip(reason="not today")
    def test_skipped():
        pass
"""
OTHER_OS = "windows-latest" if sys.platform != "win32" else "ubuntu-latest"


@pytest.fixture
def two_cells(project):
    project.write({"tests/test_a.py": TESTS, "tests/test_b.py": "def test_other(): pass"})
    return project.matrix({"build_name": "one"}, {"build_name": "two"})


@pytest.mark.slow
def test_inner_results_and_tracebacks_appear_under_their_cell(two_cells, tmp_path):
    ran = two_cells.replay("-v", "--junitxml", tmp_path / "junit.xml")
    assert ran.code == 1
    assert ran.outcomes == {"one": "failed", "two": "failed"}
    lines = [
        "ci-replay::one FAILED",
        "    tests/test_a.py::test_good PASSED",
        "    tests/test_a.py::test_bad FAILED",
    ]
    assert "\n".join(lines) in ran.out
    assert ">       assert 1 + 1 == 3" in ran.out
    cell = ran.cells["one"]
    assert cell["python"].startswith(f"{PYTHON}.")
    assert "pytest" in cell["packages"]
    assert [(test["outcome"], test["message"]) for test in cell["tests"][1:3]] == [
        ("failed", "assert (1 + 1) == 3"),
        ("skipped", "Skipped: not today"),
    ]
    cases = ElementTree.parse(tmp_path / "junit.xml").findall(".//testcase")
    assert [case.get("name") for case in cases] == ["one", "two"]
    assert "test_bad" in cases[0].find("failure").text
    assert float(cases[0].get("time")) == pytest.approx(cell["seconds"], abs=0.1)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["tests/test_b.py"], ["test_other"]),
        (["tests/test_a.py::test_good"], ["test_good"]),
        (["-k", "good or other"], ["test_good", "test_other"]),
        (["-m", "slow"], ["test_bad"]),
        (["-x"], ["test_good", "test_bad"]),
        (["--", "--deselect", "tests/test_a.py"], ["test_other"]),
    ],
)
@pytest.mark.slow
def test_paths_and_options_apply_to_the_inner_tests(two_cells, arguments, expected):
    ran = two_cells.replay("--ci-cell", "one", *arguments)
    assert [name.rpartition("::")[2] for name in ran.tests] == expected
    assert ran.code == ("test_bad" in expected)


def test_paths_are_relative_to_where_pytest_is_started(two_cells):
    two_cells.write({"pytest.ini": ""})
    ran = two_cells.replay("ci-replay::two", "test_b.py", source="../matrix.json", cwd="tests")
    assert ran.tests == {"tests/test_b.py::test_other": "passed"}


def test_x_stops_at_the_first_failed_cell(two_cells):
    assert two_cells.replay("-x", "--ci-jobs", "1").outcomes == {"one": "failed"}


def test_lf_replays_the_cells_that_failed_last_time(project):
    project.write({"test_a.py": "def test_a(): pass"})
    project.matrix({"build_name": "good"}, {"build_name": "bad", "python": "no-such"})
    assert project.replay().outcomes == {"good": "passed", "bad": "error"}
    assert project.replay("--lf").outcomes == {"bad": "error"}


def test_collect_only_lists_cells_and_builds_nothing(two_cells, tmp_path):
    ran = two_cells.replay("--collect-only", "-q", env={"CIREPLAY_CACHE_DIR": str(tmp_path / "unused")})
    assert (ran.code, ran.out.splitlines()[:2]) == (0, ["ci-replay::one", "ci-replay::two"])
    assert not (tmp_path / "unused").exists()


def test_cell_without_tests_fails_and_k_suggests_ci_cell(two_cells):
    ran = two_cells.replay("-k", "two")
    assert (ran.code, ran.cells["two"]["reason"]) == (1, "no tests ran: none matches the selection")
    assert "--ci-cell '*two*'" in ran.out


def test_a_cell_for_another_os_is_skipped_unless_asked_for(project):
    project.write({"test_a.py": "def test_a(): pass"})
    project.matrix({"build_name": "a", "os": OTHER_OS}, {"build_name": "b", "os": OTHER_OS})
    skipped = project.replay()
    assert (skipped.code, skipped.outcomes) == (5, {"a": "skipped", "b": "skipped"})
    assert "--ci-anyway" in skipped.out
    alone = project.replay("--ci-cell", "a")
    assert (alone.code, len(alone.differences("os"))) == (0, 1)
    strict = project.replay("--ci-anyway", "--ci-strict")
    assert (strict.code, strict.outcomes) == (1, {"a": "error", "b": "error"})


@pytest.mark.slow
def test_the_outer_pytest_needs_none_of_the_projects_dependencies(project, index):
    plugin = "def pytest_addoption(parser): parser.addoption('--inside', action='store_true')\n"
    entry = {"only_inside-1.0.dist-info/entry_points.txt": "[pytest11]\nonly_inside = only_inside\n"}
    index.add("only-inside", "1.0", files={"only_inside.py": f"{plugin}class Loud(Warning): ...", **entry})
    ini = "[pytest]\naddopts = --inside --strict-config\nrequired_plugins = only-inside\n"
    project.write(
        {
            "pytest.ini": f"{ini}filterwarnings = ignore::only_inside.Loud",
            "conftest.py": "import only_inside",
            "test_a.py": "def test_a(request): assert request.config.option.inside",
        }
    )
    project.matrix({"installation": f"pip install only-inside --index-url {index.url}"})
    ran = project.replay("--ci-index", f"{index.url}={index.url}", env={"PYTEST_ADDOPTS": "--unknown"})
    assert (ran.code, ran.tests) == (0, {"test_a.py::test_a": "passed"})


def test_the_projects_pytest_configuration_applies_only_in_the_cell(project):
    test = "def test_a(pytestconfig): assert pytestconfig.pluginmanager.has_plugin('helper')"
    project.write({"pytest.ini": "[pytest]\naddopts = -p helper", "helper.py": "", "test_a.py": test})
    result = project.matrix().replay("test_a.py")
    assert (result.code, result.tests) == (0, {"test_a.py::test_a": "passed"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ci-cell", "twoo"], "Did you mean 'two'?"),
        (["--ci-cell", "pyton=3"], "Did you mean 'python'?"),
        (["--ci-jobs", "0"], "--ci-jobs must be a whole number above 0"),
        (["--ci-report", "out.txt"], "must end in one of .json, .md, .html"),
        (["--ci-report", "./matrix.json"], "is a source, and would be overwritten"),
        (["--junitxml", "matrix.json"], "is a source, and would be overwritten"),
        (["--ci-replay", "absent.json"], "absent.json"),
        (["tests/absent.py"], "not found: tests/absent.py"),
        (["--pdb"], "Select one with --ci-cell"),
    ],
)
def test_invalid_usage_prints_an_error_and_exits_with_4(two_cells, arguments, message):
    ran = two_cells.replay(*arguments)
    assert ran.code == 4
    assert message in ran.err
    assert "Traceback" not in ran.text


def test_reports_are_written_in_each_format(two_cells, tmp_path):
    two_cells.replay("--ci-report", tmp_path / "r.md", "--ci-report", tmp_path / "r.html")
    assert all(
        "test_bad" in (tmp_path / name).read_text("utf-8").replace("\\", "") for name in ("r.md", "r.html")
    )


def test_pdb_stops_in_the_cells_test(two_cells):
    ran = two_cells.replay("--ci-cell", "one", "--pdb", stdin="p 6 * 7, os.environ['CI']\nc\n")
    assert "(42, 'true')" in ran.out
    assert ran.tests["tests/test_a.py::test_bad"] == "failed"


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_goes_to_the_debugger(two_cells):
    ran = two_cells.replay("--ci-cell", "one", "--pdb", stdin="os.kill(os.getppid(), 2)\nc\n")
    assert (ran.code, ran.cell["outcome"]) == (1, "failed")


def test_shell_opens_in_the_cell_with_the_ci_command(two_cells):
    ran = two_cells.cireplay("shell", "matrix.json", "--cell", "one", stdin="pip --version\nci -k other\n")
    assert ran.code == 0
    assert " from /opt/hostedtoolcache/Python/" in ran.out
    assert "1 passed, 3 deselected" in ran.out


def test_without_the_flag_the_plugin_imports_nothing_more(tmp_path):
    (tmp_path / "test_a.py").write_text("import sys\ndef test_a(): print('MODULES', *sys.modules)")
    argv = [sys.executable, "-m", "pytest", "-s", "-p", "pytest_cireplay.plugin.entry"]
    done = subprocess.run(
        argv, cwd=tmp_path, capture_output=True, text=True, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    )
    modules = set(done.stdout.partition("MODULES")[2].split())
    ours = {name.partition(".")[2] for name in modules if name.startswith("pytest_cireplay")}
    assert ours == {"", "config", "config.options", "plugin", "plugin.entry", "startup"}
    assert not modules & {"docker", "yaml", "rich", "tox", "rattler", "uv", "filelock"}
