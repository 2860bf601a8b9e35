import contextlib
import gzip
import itertools
import json
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_cireplay import sources as reader
from pytest_cireplay.conventions.cellids import assign_unique_ids
from pytest_cireplay.conventions.job_cells import infer_job_cell
from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Job
from pytest_cireplay.report.matrix import format_include_matrix
from pytest_cireplay.sources.expansion import expand_matrix
from pytest_cireplay.sources.matrix import read_matrix

quick = settings(derandomize=True, database=None, deadline=None, max_examples=150)

STAMP = "2026-03-01T10:00:00.0000000Z "
SAMPLES = [
    '{"include": [{"python_version": "3.10", "build_name": "wheel-py3_10-cpu", "n": [1, {"a": null}]}]}',
    "os: &o [ubuntu-latest]\npy: [3.9, 3.10]\nexclude:\n  - {py: 3.9}\ninclude:\n  - x: *o\n",
    '{"FAILED": [{"name": "CI / t (3.9)", "jobName": "t (3.9)", "failure_lines": ["E: x"]}], "FLAKY": []}',
    "on: push\njobs:\n  t:\n    runs-on: ${{ matrix.os }}\n    strategy:\n      matrix:\n"
    "        os: [ubuntu-latest]\n    steps:\n      - run: pytest\n",
    "CI\nStatus Failure\nTotal duration 1m\nAnnotations\n1 error\n"
    "t (3.9)\nProcess completed with exit code 1.\n",
    f'{STAMP}##[group] Inputs\n{STAMP}  build-matrix: {{"include": [{{"build_name": "a"}}]}}\n'
    f"{STAMP}##[endgroup]\n{STAMP}Complete job name: t / a\n"
    f"{STAMP}##[error]Process completed with exit code 1.\n",
]
PIECES = st.sampled_from(
    [*"{}[]\",:\n\t\\'#&*!|>-\0", "***", "null", "${{", "}}", "```\n", "1e999", "\\ud800"]
)


@st.composite
def corrupt_sources(draw):
    text = draw(st.sampled_from(SAMPLES))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(PIECES | st.text(max_size=3)) + text[start + draw(st.integers(0, 12)) :]
    data = text.encode(draw(st.sampled_from(["utf-8", "utf-8", "utf-16"])))
    return draw(st.sampled_from([data, data, data, data[:-5], gzip.compress(data, mtime=0)[:-9]]))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "source"


@settings(quick, max_examples=400)
@given(data=corrupt_sources() | st.binary(max_size=40))
def test_readers_raise_only_source_error_and_return_safe_unique_ids(path, data):
    path.write_bytes(data)
    with contextlib.suppress(SourceError):
        run = reader.read([str(path)])
        ids = [cell.id for cell in run.cells]
        assert len(set(ids)) == len(ids)
        assert all(re.fullmatch(r"[\w+][\w.+-]*", name, re.ASCII) for name in ids)
        assert {job.cell for job in run.jobs} <= {*ids, None}


@st.composite
def matrices(draw):
    values = st.sampled_from(["x", "y", "z"])
    axes = draw(st.dictionaries(st.sampled_from("abc"), st.lists(values, min_size=1, max_size=3), min_size=1))
    excludes = st.dictionaries(st.sampled_from(sorted(axes)), values, min_size=1)
    includes = st.dictionaries(st.sampled_from("abcde"), values, min_size=1, max_size=3)
    return axes, draw(st.lists(excludes, max_size=2)), draw(st.lists(includes, max_size=4))


def expand_reference(axes, excludes, includes):
    """GitHub's manual: an include joins each combination in which it overwrites no original value."""
    product = (dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values()))
    originals = [cell for cell in product if not any(entry.items() <= cell.items() for entry in excludes)]
    cells = [dict(cell) for cell in originals]
    for entry in includes:
        joined = [n for n, cell in enumerate(originals) if entry | cell == cell | entry]
        for n in joined:
            cells[n] |= entry
        if not joined:
            cells.append(entry)
    return cells


@quick
@given(matrices())
def test_expansion_agrees_with_a_naive_model(matrix):
    axes, excludes, includes = matrix
    expanded = expand_matrix({**axes, "exclude": excludes, "include": includes}, "matrix")
    assert [cell.values for cell in expanded] == expand_reference(axes, excludes, includes)


KEYS = st.sampled_from(["python", "os", "cuda", "image", "build_name", "runner", "extra"])
WORDS = st.sampled_from(
    ["3.10", "3.13t", "macos-14", "linux", "cu126", "wheel-py3_9-cpu", "debian:12", "gpu"]
)
SCALARS = WORDS | st.booleans() | st.none() | st.integers(0, 400) | st.text("aé :,\"'#{[-", max_size=5)
ENTRIES = st.dictionaries(KEYS, SCALARS | st.lists(SCALARS, max_size=2), min_size=1, max_size=4)


@quick
@given(st.lists(ENTRIES, min_size=1, max_size=5), st.sampled_from([json.dumps, yaml.safe_dump]))
def test_write_then_read_keeps_a_matrixs_cells(entries, dump):
    cells = read_matrix(dump({"include": entries}), "first").cells
    assert [cell.values for cell in cells] == entries
    assert read_matrix(format_include_matrix(cells), "second").cells == cells


@quick
@given(st.lists(st.lists(WORDS, max_size=3), min_size=1, max_size=4), st.sampled_from([None, "3.10.11"]))
def test_write_then_read_keeps_the_cells_of_jobs(names, python):
    jobs = [Job(evidence="log", source="log", name=f"t ({', '.join(name)})", python=python) for name in names]
    cells = assign_unique_ids(map(infer_job_cell, jobs))
    again = read_matrix(format_include_matrix(cells), "matrix").cells
    assert [vars(cell) for cell in again] == [vars(cell) | {"ci": None} for cell in cells]
