import gzip
import json
import os
import re
import subprocess
import sys
import threading
import zipfile

import pytest

from pytest_cireplay import sources as reader
from pytest_cireplay.cli.main import main
from pytest_cireplay.errors import SourceError

CPU, CUDA = "wheel-py3_12-cpu", "wheel-py3_12-cuda12_8"
FAILURE = ["##[group]Run pytest", "pytest", "shell: bash -e {0}", "##[endgroup]"]
FAILURE += ["##[error]Process completed with exit code 1.", "Cleaning up orphan processes"]
WORKFLOW = """\
name: CI
on: pull_request
jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.11", "3.12"]
    steps:
      - run: pytest
        working-directory: core
"""


def build_matrix(runner="windows.4xlarge"):
    cells = [
        {"build_name": name, "python_version": "3.12", "validation_runner": runner} for name in (CPU, CUDA)
    ]
    return json.dumps({"include": cells})


def build_log(name, matrix=None, second=0, body=FAILURE):
    lines = ["Current runner version: '2.330.0'"]
    if matrix:
        system = "macos" if "macos" in matrix else "windows"
        lines += [f"Uses: org/infra/.github/workflows/build_{system}.yml@refs/heads/main ({'a' * 40})"]
        lines += ["##[group] Inputs", f"  build-matrix: {matrix}", "  package-name: lib", "##[endgroup]"]
    lines += [f"Complete job name: {name}", *body]
    return "".join(f"2026-03-01T10:00:{second:02}.0000000Z {line}\n" for line in lines)


def build_drci_report(*jobs):
    entries = [
        {"name": f"{workflow} / {name}", "jobName": name, "conclusion": "failure", "failure_lines": []}
        for workflow, name in jobs
    ]
    return json.dumps({"FAILED": [], "FLAKY": [], "BROKEN_TRUNK": entries})


@pytest.fixture
def read(tmp_path):
    def read(*contents):
        for number, content in enumerate(contents):
            (tmp_path / str(number)).write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader.read([str(tmp_path / str(number)) for number in range(len(contents))])

    return read


def summarize_run(run):
    return [(cell.id, cell.outcome, cell.ci and cell.ci.evidence) for cell in run.cells]


def test_a_build_log_gives_its_whole_matrix_and_marks_its_own_cell(read, tmp_path, capsys):
    run = read(build_log(f"org/lib / build-{CUDA}", build_matrix()))
    assert summarize_run(run) == [(CPU, None, "sibling"), (CUDA, "failure", "log")]
    assert run.jobs == (run.cells[1].ci,)
    sibling = run.cells[0].ci
    assert (sibling.cell, sibling.inputs["package-name"], sibling.started) == (
        CPU,
        "lib",
        run.jobs[0].started,
    )
    assert (sibling.steps, sibling.name) == ((), None)
    assert main(["matrix", str(tmp_path / "0")]) == 0
    assert re.findall(r"^(\S+) \*", capsys.readouterr().out, re.MULTILINE) == [CUDA]


def test_logs_share_matrix_cells_and_upload_has_no_cell(read):
    names = (f"upload / upload-{CPU}", f"build-{CPU}", f"upload / upload-{CUDA}")
    run = read(*(build_log(f"org/lib / {name}", build_matrix(), second) for second, name in enumerate(names)))
    assert summarize_run(run) == [(CPU, "failure", "log"), (CUDA, None, "sibling")]
    assert run.cells[0].ci.name == f"org/lib / build-{CPU}"
    assert [job.cell for job in run.jobs] == [CPU, CPU, CUDA]


def test_the_later_attempt_is_the_cells_job(read):
    run = read(*(build_log(f"org/lib / build-{CPU}", build_matrix(), second) for second in (1, 9, 5)))
    assert (len(run.jobs), len(run.cells), run.cells[0].ci.started.second) == (3, 2, 9)


def test_two_callers_of_one_matrix_keep_their_own_results(read):
    passed = build_log(f"slim / build-{CPU}", build_matrix(), second=9, body=["Cleaning up orphan processes"])
    run = read(build_log(f"full / build-{CPU}", build_matrix()), passed)
    assert [cell.outcome for cell in run.cells] == ["failure", None, "success", None]


def test_a_logs_matrix_wins_over_a_file_but_two_files_that_differ_stay_apart(read):
    other = build_matrix("windows.12xlarge")
    run = read(other, build_log(f"org/lib / build-{CPU}", build_matrix()))
    assert [cell.values["validation_runner"] for cell in run.cells] == ["windows.4xlarge"] * 2
    assert len(read(other, build_matrix()).cells) == 4


def test_windows_and_macos_builds_of_one_name_stay_apart(read):
    name = f"org/lib / build-{CPU}"
    run = read(build_log(name, build_matrix()), build_log(name, build_matrix("macos-m1-stable"), second=1))
    assert [job.cell for job in run.jobs] == [f"{CPU}-windows", f"{CPU}-macos"]
    assert [cell.ci.cell for cell in run.cells] == [cell.id for cell in run.cells]


def test_drci_and_log_merge_into_one_job(read):
    run = read(build_drci_report(("CI", "test (3.12)"), ("CI", "lint")), build_log("test (3.12)"))
    assert summarize_run(run) == [("test-py3.12", "failure", "log"), ("lint", "failure", "drci")]
    job = run.jobs[0]
    assert (job.classification, job.workflow, job.failed_step) == ("BROKEN_TRUNK", "CI", "Run pytest")


def test_a_build_log_joins_dr_cis_job_of_its_own_platform(read):
    name = f"org/lib / build-{CPU}"
    run = read(
        build_drci_report(("Windows wheels", name), ("M1 wheels", name)),
        build_log(name, build_matrix("macos-m1-stable")),
    )
    assert [(job.evidence, job.cell) for job in run.jobs] == [
        ("drci", f"{CPU}-windows"),
        ("log", f"{CPU}-macos"),
    ]


def test_a_job_that_several_workflows_have_is_not_paired_by_guess(read):
    run = read(build_drci_report(("A", "test"), ("B", "test")), build_log("test"))
    assert [job.classification for job in run.jobs] == ["BROKEN_TRUNK", "BROKEN_TRUNK", None]


def test_truncated_name_is_paired(read):
    name = f"test ({'long, ' * 20}3.12)"
    run = read(build_drci_report(("CI", name)), build_log(name[:97] + "..."))
    assert [(job.evidence, job.name) for job in run.jobs] == [("log", name)]


def test_one_log_in_two_forms_is_one_job(read):
    assert len(read(build_log("test"), gzip.compress(build_log("test").encode())).jobs) == 1


def test_matrix_and_run_page_merge_cells(read):
    page = (
        f"Wheels\nStatus Failure\nTotal duration 3m\nAnnotations\n1 error\norg/lib / build-{CUDA}\n"
        "Process completed with exit code 1.\nArtifacts\nName Size\norg_lib__3.12_cpu_x64 2 MB\n"
    )
    run = read(page, build_matrix())
    assert summarize_run(run) == [(CPU, "success", "page"), (CUDA, "failure", "page")]
    assert {cell.values["validation_runner"] for cell in run.cells} == {"windows.4xlarge"}


def test_a_job_finds_its_cell_in_a_plain_matrix(read):
    matrix = "os: [ubuntu-latest]\npython: [3.11, 3.12]\ninclude: [{python: 3.12, cov: true}]"
    run = read(build_log("test (ubuntu-latest, 3.12)"), matrix)
    assert summarize_run(run) == [
        ("py3.11-ubuntu-latest", None, None),
        ("py3.12-cov-ubuntu-latest", "failure", "log"),
    ]


def test_two_matrices_share_their_common_cells(read):
    run = read("python: [3.9, 3.10]", '{"python": ["3.10", "3.11"]}')
    assert [cell.python for cell in run.cells] == ["3.9", "3.10", "3.11"]


def test_a_workflow_and_a_log_pair_by_job_name(read):
    run = read(build_log("test (3.12)"), WORKFLOW)
    assert summarize_run(run) == [("test-py3.11", None, "workflow"), ("test-py3.12", "failure", "log")]
    assert run.cells[1].ci.definition.ci.steps[-1].working_directory == "core"
    assert [job.cell for job in run.jobs] == ["test-py3.12", "test-py3.11"]


def test_truncated_build_matrix_warns_and_keeps_job_cell(read):
    run = read(build_log(f"org/lib / build-{CUDA}", build_matrix()[:-30]))
    assert summarize_run(run) == [(CUDA, "failure", "log")]
    assert "cut off" in run.warnings[0].message


@pytest.mark.parametrize("masked", [False, True])
def test_the_build_matrix_line_alone_is_enough(read, masked):
    matrix = '{"include":[{"python_version":"3.10"}]}'
    if masked:
        matrix = matrix.replace("{", "***").replace("}", "***")
    run = read(f"2026-03-01T10:00:00.0000000Z   build-matrix: {matrix}\n")
    assert [(cell.python, cell.values) for cell in run.cells] == [("3.10", {"python_version": "3.10"})]
    assert any("restored" in warning.message for warning in run.warnings) is masked


def test_the_log_of_a_generator_gives_the_matrix_that_it_printed(read):
    run = read(build_log("generate-matrix / generate", body=[build_matrix(), "Cleaning up orphan processes"]))
    assert [cell.id for cell in run.cells] == [CPU, CUDA]
    assert [(job.name, job.cell) for job in run.jobs] == [("generate-matrix / generate", None)]


def test_a_directory_may_hold_any_mix_of_sources(tmp_path):
    (tmp_path / "test (3.12)").mkdir()
    files = {
        "0_test (3.12).txt": build_log("test (3.12)"),
        "test (3.12)/1_Set up job.txt": build_log("test (3.12)", body=[]),
        "drci.json": build_drci_report(("CI", "test (3.12)"), ("CI", "lint")),
        "matrix.yml": "python: [3.13t]",
        "people.json": '[{"name": "a"}]',
        "torn.json": '{"include": [{"python": "3.9"}, {"py',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with zipfile.ZipFile(tmp_path / "more.zip", "w") as archive:
        archive.writestr("0_docs.txt", build_log("docs"))
    run = reader.read([str(tmp_path)])
    assert sorted(cell.id for cell in run.cells) == ["docs", "lint", "py3.13t", "test-py3.12"]
    assert len(run.jobs) == 3
    assert ["torn.json" in run.warnings[0].message, "people.json" in run.warnings[1].message] == [True, True]


def test_a_checkout_gives_its_workflows(tmp_path):
    (directory := tmp_path / ".github" / "workflows").mkdir(parents=True)
    (directory / "ci.yml").write_text(WORKFLOW)
    (directory / "nightly.yml").write_text(WORKFLOW.replace("CI", "Nightly").replace('"3.11", ', ""))
    ids = [cell.id for cell in reader.read([str(tmp_path)]).cells]
    assert ids == ["test-py3.11", "test-py3.12-ci", "test-py3.12-nightly"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("matrix.jsn", "does not exist. Did you mean 'matrix.json'"),
        ("empty", "no file in the directory"),
        ("", "name is empty"),
        ("matrix.json/x", "cannot be read|does not exist"),
        ("https://github.com/org/lib/blob/main/matrix.json", "not the URL of"),
    ],
)
def test_a_source_that_cannot_be_opened_is_named(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "matrix.json").touch()
    (tmp_path / "empty").mkdir()
    with pytest.raises(SourceError, match=message):
        reader.read([source])


def run_cireplay(data):
    command = [sys.executable, "-X", "importtime", "-m", "pytest_cireplay", "matrix", "-", "--json"]
    return subprocess.run(command, input=data, capture_output=True, text=True, encoding="utf-8")


def test_a_log_on_stdin_is_read_without_heavy_imports():
    result = run_cireplay(
        build_log(f"org/lib / build-{CPU}", build_matrix(), body=["x" * 100] * 5000 + FAILURE)
    )
    cells = json.loads(result.stdout)["cells"]
    assert [(cell["id"], cell["own"], cell["outcome"]) for cell in cells] == [
        (CPU, True, "failure"),
        (CUDA, False, None),
    ]
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "json" in imported
    assert imported.isdisjoint({"yaml", "rich", "requests", "docker", "pytest"})


def test_a_plain_log_loads_no_other_reader():
    result = run_cireplay(build_log("test (3.12)"))
    imported = {line.rpartition(" pytest_cireplay.sources.")[2] for line in result.stderr.splitlines()}
    assert "logs.job" in imported
    others = {
        "matrix",
        "workflow",
        "drci",
        "run_page",
        "pasted",
        "directory",
        "json_documents",
        "github.client",
    }
    assert imported.isdisjoint(others)


def test_empty_output_of_gh_is_an_error_and_not_a_green_run():
    result = run_cireplay("")
    assert (result.returncode, result.stdout) == (4, "")
    assert "standard input is empty" in result.stderr


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize(
    "data", [b"python: [3.12]", gzip.compress(build_log("test (3.12)").encode())], ids=["text", "gzip"]
)
def test_a_pipe_is_read_once(tmp_path, data):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[data], daemon=True)
    writer.start()
    assert [cell.python for cell in reader.read([str(pipe)]).cells] == ["3.12"]
    writer.join()
