import os

import pytest
from support.joblogs import END, EXIT_1, build_log, format_pytest_session, format_run_step

from pytest_cireplay import sources
from pytest_cireplay.model.ci import ResolvedReferences
from pytest_cireplay.sources.loading import open_sources


def build_failed_log(test):
    return build_log(
        format_run_step("pytest"),
        format_pytest_session(f"tests/test_a.py::{test} - KeyError: 'k'"),
        EXIT_1,
        END,
    )


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "job.log"
    path.write_text(build_failed_log("test_a"))
    return path


def read_with_cache(file):
    return open_sources([str(file)], "pull_request", file.parent / "kept").evaluate(ResolvedReferences())


def test_an_unchanged_log_is_read_once(file, monkeypatch):
    first = read_with_cache(file)
    monkeypatch.delattr("pytest_cireplay.sources.logs.read_logs")
    assert read_with_cache(file) == first


def test_a_changed_log_is_read_again_even_with_the_same_size_and_time(file):
    first, before = read_with_cache(file), file.stat()
    file.write_text(build_failed_log("test_b"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = read_with_cache(file)
    assert second != first
    assert second == sources.read([str(file)])


def test_corrupt_cache_entry_is_replaced(file):
    first = read_with_cache(file)
    (cache_file,) = (file.parent / "kept").iterdir()
    cache_file.write_bytes(cache_file.read_bytes()[:100])
    assert read_with_cache(file) == first
    assert cache_file.stat().st_size > 100
