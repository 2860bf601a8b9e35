import json
import shlex

import pytest
from support.red_runs import (
    build_drci_report,
    build_entry,
    build_large_report,
    build_wheel_page,
    format_docker_exec,
)

from pytest_cireplay.cli.main import main


@pytest.fixture
def run_cireplay(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*arguments, text=None, code=0):
        if text is not None:
            (tmp_path / "run.txt").write_text(text, encoding="utf-8")
        assert main(arguments) == code
        output = capsys.readouterr()
        return output.err if code else output.out

    return run


def test_59_jobs_fit_a_screen_of_80_by_24(run_cireplay):
    lines = run_cireplay("triage", "run.txt", text=json.dumps(build_large_report())).splitlines()
    assert sum(1 + (len(line) - 1) // 80 if line else 1 for line in lines) <= 24
    assert "10 broken on trunk" in lines[3]
    assert "C++20 is needed" in lines[4]


def test_verbose_lists_every_job(run_cireplay):
    report = build_large_report()
    shown = run_cireplay("triage", "-v", "run.txt", text=json.dumps(report))
    assert [job["name"] for jobs in report.values() for job in jobs if job["name"] not in shown] == []


def test_the_grid_and_the_separating_value_are_shown(run_cireplay):
    shown = run_cireplay("triage", "run.txt", text=build_wheel_page(lambda python, index: python == "3.9"))
    assert ["3.9", "failed", "failed", "failed"] in [line.split() for line in shown.splitlines()]
    assert "python=3.9 separates these from the 6 passed cells" in shown


def test_source_text_is_not_interpreted_as_markup_or_escape_codes(run_cireplay):
    shown = run_cireplay(
        "triage",
        "run.txt",
        text=build_drci_report(build_entry("[/x]\x1b[2J", "[red]Boom[/red] :smile:\x1b]0;t\x07")),
    )
    assert "[red]Boom[/red] :smile:" in shown
    assert "\x1b" not in shown


def test_json_lists_each_job_once_with_its_matrix_cell(run_cireplay):
    report = build_large_report()
    document = json.loads(run_cireplay("triage", "--json", "run.txt", text=json.dumps(report)))
    names = sorted(name for group in document["groups"] for name in group["jobs"])
    assert (document["schema"], document["jobs"]) == (1, 59)
    assert names == sorted(job["name"] for jobs in report.values() for job in jobs)
    ids = {cell["id"] for cell in json.loads(run_cireplay("matrix", "--json", "run.txt"))["cells"]}
    cause, opaque, *_ = document["groups"]
    assert shlex.split(cause["replay"])[4] in ids
    assert (opaque["replay"], "without its log" in opaque["no_replay"]) == (None, True)


def test_with_its_log_an_opaque_job_moves_to_its_cause(run_cireplay, tmp_path):
    names = [f"tests-cpu (3.{minor}) / linux-job" for minor in (11, 12)]
    log = [
        "Current runner version: '2.330.0'",
        f"Complete job name: {names[0]}",
        "##[group]Run python3 run.py",
        "python3 run.py",
        "shell: /usr/bin/bash -e {0}",
        "##[endgroup]",
        "Traceback (most recent call last):",
        '  File "kite.py", line 1, in <module>',
        "ModuleNotFoundError: No module named 'yaml'",
        "Traceback (most recent call last):",
        '  File "run.py", line 9, in <module>',
        format_docker_exec("a"),
        "##[error]Process completed with exit code 1.",
    ]
    (tmp_path / "job.log").write_text(
        "".join(f"2026-03-04T09:30:00.0000000Z {line}\n" for line in log), "utf-8"
    )
    report = build_drci_report(FLAKY=[build_entry(name, format_docker_exec(name)) for name in names])
    cause, opaque = json.loads(run_cireplay("triage", "--json", "run.txt", "job.log", text=report))["groups"]
    assert (cause["jobs"], opaque["jobs"]) == ([f"CI / {names[0]}"], [f"CI / {names[1]}"])
    assert (cause["summary"], cause["classes"]) == (
        "ModuleNotFoundError: No module named 'yaml'",
        {"FLAKY": 1},
    )
    assert cause["replay"].startswith("pytest --ci-replay run.txt --ci-replay job.log ")


def test_reports_are_written_in_each_format(run_cireplay, tmp_path):
    options = ["--report", "a.json", "-o", "a.md", "-o", "out/a.html"]
    run_cireplay("triage", "run.txt", *options, text=build_drci_report(build_entry("test", "KeyError: 7")))
    starts = {"a.json": '{\n  "schema": 1', "a.md": "## CI triage", "out/a.html": "<!doctype html>"}
    for name, start in starts.items():
        text = (tmp_path / name).read_text("utf-8")
        assert text.startswith(start)
        assert "KeyError: 7" in text


def test_a_report_never_replaces_its_source(run_cireplay, tmp_path):
    (tmp_path / "a.json").write_text(build_drci_report(), "utf-8")
    assert "is a source" in run_cireplay("triage", "a.json", "-o", "./a.json", code=4)
    assert (tmp_path / "a.json").read_text("utf-8") == build_drci_report()


def test_a_source_without_results_is_never_called_green(run_cireplay):
    assert "no job's result" in run_cireplay("triage", "run.txt", text='{"python": ["3.12", "3.13"]}', code=4)
    assert "No failed job" in run_cireplay("triage", "run.txt", text=build_drci_report())
