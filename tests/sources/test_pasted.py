import json
import re
import textwrap

import pytest

from pytest_cireplay import sources
from pytest_cireplay.errors import SourceError

MATRIX = """\
include:
  - python: 3.9
    os: ubuntu-latest
  - python: 3.10
    os: macos-14
"""
WORKFLOW = """\
name: CI
on: pull_request
jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.9", "3.10"]
    steps:
      - run: pytest
"""
NAMES = ("test (3.9)", "test (3.10)")
DRCI = json.dumps(
    {"FAILED": [{"jobName": name, "failure_lines": ["KeyError: 1"]} for name in NAMES]}, indent=1
)
LOG = "".join(
    f"2026-03-01T10:00:00.0000000Z {line}\n"
    for name in NAMES
    for line in ("Current runner version: '2.330.0'", f"Complete job name: {name}")
)
SOURCES = {"matrix": MATRIX, "workflow": WORKFLOW, "Dr. CI": DRCI, "log": LOG}
PASTE_FORMATS = {
    "title": lambda text: f"Our red run\n\n{text}",
    "title that ends in a colon": lambda text: f"Here is the file:\n{text}",
    "title with brackets": lambda text: f"[CI] nightly (2 cells)\n{text}",
    "title with a URL": lambda text: f"From https://example.org/a\n{text}",
    "underlined title": lambda text: f"Run\n---\n\n{text}",
    "second fence": lambda text: f"I ran\n```sh\npytest -x\n```\nwith\n```yaml\n{text}\n```\n",
    "indented": lambda text: textwrap.indent(text, "    "),
    "quoted": lambda text: textwrap.indent(text, "> "),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-32": lambda text: text.encode("utf-32"),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "collé ici").write_bytes(content if isinstance(content, bytes) else content.encode())
        return sources.read([str(tmp_path / "collé ici")])

    return read


def list_pythons(run):
    return [cell.python for cell in run.cells]


@pytest.mark.parametrize("way", PASTE_FORMATS)
@pytest.mark.parametrize("source", SOURCES)
def test_each_source_gives_its_cells_however_it_is_pasted(read, source, way):
    run = read(PASTE_FORMATS[way](SOURCES[source]))
    assert (list_pythons(run), run.warnings) == (["3.9", "3.10"], ())


@pytest.mark.parametrize("source", ["matrix", "workflow", "Dr. CI"])
def test_a_whole_file_in_a_json_string_is_read(read, source):
    run = read(json.dumps(SOURCES[source]))
    assert (list_pythons(run), run.warnings) == (["3.9", "3.10"], ())


def test_drci_keys_are_case_insensitive(read):
    run = read(DRCI.replace("FAILED", "Failed").replace("jobName", "JobName").replace("_lines", "_LINES"))
    assert [(job.name, job.classification, job.cause) for job in run.jobs] == [
        (name, "FAILED", "KeyError: 1") for name in NAMES
    ]


def test_workflow_keys_are_case_sensitive(read):
    with pytest.raises(SourceError, match="Write `jobs`, not `Jobs`"):
        read(WORKFLOW.replace("jobs", "Jobs"))


# What is left of each is still a whole document if it stops in a value that it can do without, or in a margin.
TRUNCATIONS = {
    "matrix": (MATRIX, r"(?:3\.9|os: [\w-]+|3\.9\n +|latest\n +)\Z"),
    "workflow": (WORKFLOW.partition("    steps")[0], r"(?:runs-on: [\w-]+|latest\n +|\])\Z"),
}


def list_truncations(form, *, still_whole):
    text, whole_ending = TRUNCATIONS[form]
    starts = [text[:length] for length in range(1, len(text)) if text[length - 1] != "\n"]
    return [start for start in starts if bool(re.search(whole_ending, start)) == still_whole]


@pytest.mark.parametrize("form", TRUNCATIONS)
def test_truncated_valid_yaml_produces_warning(read, form):
    for text in list_truncations(form, still_whole=True):
        assert "cut off" in read(text).warnings[-1].message, text


@pytest.mark.parametrize("form", TRUNCATIONS)
def test_truncated_invalid_yaml_is_rejected(read, form):
    for text in list_truncations(form, still_whole=False):
        with pytest.raises(SourceError):
            read(text)


@pytest.mark.parametrize(
    "text",
    ["python:\n  - 3.9\n  -", "python:\n  - 3.9\n  - 3.1", MATRIX.removesuffix("\n    os: macos-14\n")],
)
def test_incomplete_last_entry_is_rejected(read, text):
    with pytest.raises(SourceError, match="looks cut off"):
        read(text)


def test_a_whole_matrix_without_its_last_line_break_is_read(read):
    assert list_pythons(read(MATRIX.rstrip())) == ["3.9", "3.10"]


@pytest.mark.parametrize(
    "end",
    [
        "Error: Process completed with exit code 1.",
        "##[error]Process completed with exit code 1.",
        "Error: The operation was canceled.",
        "=== short test summary info ===",
    ],
)
def test_a_jobs_page_with_its_menus_and_annotations_is_a_log(tmp_path, end):
    menus = "Skip to content\nCode\nIssues\nSummary\nJobs\ntest\nRun details\n"
    box = "Annotations\n1 error\ntest\nProcess completed with exit code 1.\n"
    path = tmp_path / "page.txt"
    path.write_text(f"{menus}{box}1s\nRun pytest -q\nF\n{end}\n", encoding="utf-8")
    assert [job.evidence for job in sources.read([str(path)]).jobs] == ["log"]
