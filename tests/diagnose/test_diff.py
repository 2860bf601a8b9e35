import json

import pytest
from support.logs import Step, build_job_log

from pytest_cireplay.cli.main import main
from pytest_cireplay.diagnose.mentions import compute_mention_rank
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.plan import Difference
from pytest_cireplay.model.result import Result
from pytest_cireplay.report.results import build_results_document

FAILURE = """\
=================================== FAILURES ===================================
___________________________________ test_it ____________________________________
/opt/python/site-packages/yaml/loader.py:9: in load
E   AttributeError: module 'zlib_ng' has no attribute 'crc'
=========================== short test summary info ============================
FAILED test_it.py::test_it - AttributeError: module 'zlib_ng' has no attribute 'crc'
============================== 1 failed in 0.01s ===============================
"""


def make_log(packages="lib-1.0", *, script="pytest", env=None, failed=False, after=(), **job):
    install = Step("pip install -r requirements.txt", f"Successfully installed {packages}")
    tests = Step(script, FAILURE if failed else "", failed=failed, env=env or {})
    return build_job_log(install, tests, *after, **{"python": "3.12.1", "setup": True, **job})


@pytest.fixture
def diff(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*texts, options=("--json",), code=0):
        names = ["a", "b"][: len(texts)]
        for name, text in zip(names, texts, strict=True):
            (tmp_path / name).write_text(text, encoding="utf-8")
        assert main(["diff", *names, *options]) == code
        out, err = capsys.readouterr()
        if code or "--json" not in options:
            return out + err
        return [
            (change["aspect"], change["name"], change["old"], change["new"])
            for change in json.loads(out)["changes"]
        ]

    return run


DIGESTS = [f"sha256:{digit * 64}" for digit in "ab"]


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        (make_log(), make_log(date="2026-12-02"), []),
        (make_log(), make_log(python="3.12.2"), [("python", None, "3.12.1", "3.12.2")]),
        (
            make_log("Gone-1 lib-1.0 same-2.0"),
            make_log("lib-1.1 New_One-3 same-2.0.0"),
            [
                ("package", "gone", "1", None),
                ("package", "lib", "1.0", "1.1"),
                ("package", "new-one", None, "3"),
            ],
        ),
        (make_log(commit="a" * 40), make_log(commit="b" * 40), [("commit", None, "a" * 40, "b" * 40)]),
        (*(make_log(image="python:3", digest=digest) for digest in DIGESTS), [("image", "digest", *DIGESTS)]),
        (
            make_log(),
            make_log().replace("python@v5", "python@v6"),
            [("step", "actions/setup-python", "v5", "v6")],
        ),
        (
            make_log(script="cd x\npytest"),
            make_log(script="cd x\npytest -x"),
            [("step", "Run cd x", "pytest", "pytest -x")],
        ),
        (
            make_log(env={"A": "1"}),
            make_log(env={"A": "2", "B": "3"}),
            [("env", "A", "1", "2"), ("env", "B", None, "3")],
        ),
        (make_log(), make_log(after=[Step("mypy")]), [("step", "Run mypy", None, "mypy")]),
        (make_log(after=[Step("codecov")]), make_log(failed=True), []),
    ],
    ids=[
        "nothing",
        "python",
        "packages",
        "commit",
        "digest",
        "action",
        "command",
        "env",
        "step",
        "unreached",
    ],
)
def test_lists_what_changed(diff, old, new, changes):
    assert diff(old, new) == changes


@pytest.mark.parametrize(
    ("name", "old", "new", "is_noise"),
    [
        ("GITHUB_RUN_ID", "17", "18", True),
        ("OUT", "/tmp/tmpab12/x", "/tmp/tmpzz99/x", True),
        ("ENV", "/home/runner/work/_temp/env_16033254321", "/home/runner/work/_temp/env_16044455555", True),
        ("WHEN", "2025-01-01T03:04:05Z", "2025-01-02T04:05:06Z", True),
        ("WHERE", "fv-az12-345", "fv-az99-1", True),
        ("KEY", "123e4567-e89b-12d3-a456-426614174000", "223e4567-e89b-12d3-a456-426614174999", True),
        ("CREDS", "/x/creds-aeb71034d3bc6564.json", "/x/creds-31e0b18f3820797c.json", True),
        ("TORCH", "2.9.0.dev20250701", "2.9.0.dev20250702", False),
        ("PYTHONHASHSEED", "1234567890", "2345678901", False),
        ("OUT", "/tmp/tmpab12/x", "/tmp/tmpzz99/y", False),
    ],
)
def test_run_specific_values_are_ignored(diff, name, old, new, is_noise):
    assert diff(make_log(env={name: old}), make_log(env={name: new})) == (
        [] if is_noise else [("env", name, old, new)]
    )


def test_mentioned_changes_come_first(diff):
    old, new = (
        make_log("attrs-1 PyYAML-1 zlib-ng-1"),
        make_log("attrs-2 PyYAML-2 zlib-ng-2", failed=True, python="3.13.0"),
    )
    assert [name or aspect for aspect, name, _, _ in diff(old, new)] == [
        "zlib-ng",
        "pyyaml",
        "python",
        "attrs",
    ]
    assert "The failure mentions:\n  package zlib-ng  1 -> 2\n" in diff(old, new, options=())


def test_file_extension_is_not_a_package_mention():
    texts = [
        'File "<string>.py", tests/test_a.py:3: ci.yaml is missing',
        "site-packages/py/_path",
        "yaml.load",
    ]
    assert [compute_mention_rank(name, texts) for name in ("py", "pyyaml")] == [1, 2]


def test_value_missing_on_one_side_is_not_a_change(diff):
    log_without_packages = make_log().replace("Successfully installed", "")
    assert diff(make_log(commit="a" * 40), log_without_packages, options=()).endswith(
        "commit, commit repository, packages.\n"
    )


def test_compares_two_cells_of_one_run(diff):
    run = "".join(
        make_log(f"lib-{number}", name=f"test ({python})", python=f"{python}.1", failed=number == 3)
        for number, python in enumerate(("3.11", "3.12", "3.13"), 1)
    )
    changes = diff(run, options=("--cell", "python=3.12", "--cell", "*3.11*", "--json"))
    assert changes == [("python", None, "3.12.1", "3.11.1"), ("package", "lib", "2", "1")]
    assert "--cell" in diff(run, code=4)
    # With two runs, the failed cell is compared with the cell of the same name.
    assert diff(run.replace("lib-3", "lib-0"), run) == [("package", "lib", "0", "3")]


def test_report_can_be_compared_with_log(diff):
    result = Result(
        cell=Cell(id="test"),
        outcome="passed",
        backend="venv",
        python="3.12.1",
        packages={"pip": "24.0", "zlib-ng": "1"},
        differences=(Difference(aspect="os", ci="linux", local="macos", why="this machine has no linux"),),
    )
    report = json.dumps(build_results_document([result]))
    changes = [("package", "zlib-ng", "1", "2"), ("os", None, "macos", "linux")]
    assert diff(report, make_log("zlib-ng-2", failed=True)) == changes
    assert diff(report, report) == []
    assert "cut off" in diff(report[:-40], make_log(), code=4)


def test_log_text_is_redacted_and_sanitized(diff):
    output = diff(make_log(), make_log(env={"URL": "https://me:secret@example.org/\x07"}), options=())
    assert "https://***@example.org/\n" in output
