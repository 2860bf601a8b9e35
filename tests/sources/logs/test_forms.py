import gzip
import io
import random
import re
import textwrap
import zipfile
from dataclasses import replace

import pytest
from support.joblogs import (
    END,
    EXIT_1,
    STAMP,
    build_log,
    format_checkout,
    format_preamble,
    format_pytest_session,
    format_run_step,
    format_setup_python,
    read_log,
)

from pytest_cireplay import limits
from pytest_cireplay.errors import SourceError
from pytest_cireplay.sources.logs import blocks, looks_like_log, read_log_directory, read_logs

STEPS = {
    "1_Set up job.txt": format_preamble(),
    "2_Checkout.txt": format_checkout(),
    "3_Python.txt": format_setup_python(inputs={"python-version": "3.12"}),
    "9_Install.txt": format_run_step(
        "pip install .\npip check", "Successfully installed alpha-2.0", env={"A": "b c"}
    ),
    "10_Test.txt": format_run_step(
        "pytest", format_pytest_session("tests/test_a.py::test_é - KeyError: 'k'"), EXIT_1
    ),
    "11_Complete job.txt": END,
}
LOG = build_log(*STEPS.values())
OTHER = build_log(format_preamble("lint"), format_run_step("ruff check"), END)
WHOLE = {"0_test (3.12).txt": LOG}
BY_STEP = {f"test (3.12)/{name}": build_log(text) for name, text in STEPS.items()}


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def format_as_gh(text, job="test (3.12)", bom="\ufeff"):
    return "".join(f"{job}\tUNKNOWN STEP\t{line}\n" for line in (bom + text).splitlines())


FORMATS = {
    "bom": "\ufeff" + LOG.replace(f"\n{STAMP}shell", f"\n\ufeff{STAMP}shell"),
    "crlf": LOG.replace("\n", "\r\n"),
    "cr": LOG.replace("\n", "\r"),
    "no last newline": LOG.rstrip(),
    "no colours": re.sub(r"\x1b\[[\d;]*m", "", LOG),
    "utf-16": LOG.encode("utf-16"),
    "utf-16-be without bom": LOG.encode("utf-16-be"),
    "fenced under a title": f"The log:\n\n```text\n{LOG}```\n",
    "gzip": gzip.compress(LOG.encode()),
    "gh": format_as_gh(LOG),
    "gh with carets": format_as_gh(LOG).replace("\x1b", "^["),
    "gh through powershell": format_as_gh(LOG, bom="\u2229\u2557\u2510")
    .replace("\n", "\r\n")
    .encode("utf-16"),
    "gh with spaces for tabs": format_as_gh(LOG).replace("\t", "    "),
    "gh with trailing spaces": format_as_gh(LOG).replace("\n", "  \n"),
    "gh below a local run": f"{format_pytest_session('b.py::b - OSError', python='3.9.1')}\n$ gh run view\n{format_as_gh(LOG)}",
    "zip": build_zip(WHOLE),
    "zip with steps": build_zip(BY_STEP | WHOLE),
    "zip of steps alone": build_zip(BY_STEP),
    "zip with a shortened name": build_zip(BY_STEP | {"0_test.txt": LOG}),
    "zip of a directory": build_zip({f"logs/{name}": text for name, text in (BY_STEP | WHOLE).items()}),
    "zip in a zip": build_zip({"logs.zip": build_zip(WHOLE), "notes.md": "Nothing here."} | WHOLE),
}


@pytest.mark.parametrize("form", FORMATS)
def test_all_formats_parse_to_same_job(form):
    (job,) = read_log(FORMATS[form])
    assert (job,) == read_log(LOG)
    assert (job.name, job.conclusion, job.cause) == ("test (3.12)", "failure", "KeyError: 'k'")


def test_trailing_spaces_keep_the_architecture_and_continued_lines():
    step = format_run_step(
        "ruff \\\ncheck", EXIT_1, env={"pythonLocation": "/opt/hostedtoolcache/Python/3.12.9/arm64"}
    )
    (job,) = read_log(format_as_gh(build_log(step)).replace("\n", " \n"))
    assert (job.arch, job.python, job.steps[0].script) == ("aarch64", "3.12.9", "ruff \\\ncheck")


def test_a_log_without_timestamps_lacks_only_its_times():
    assert read_log(LOG.replace(STAMP, "")) == (replace(read_log(LOG)[0], started=None, finished=None),)


@pytest.mark.parametrize("size", [1, 50, 333])
@pytest.mark.parametrize("form", ["crlf", "gh"])
def test_block_size_does_not_affect_result(monkeypatch, size, form):
    expected = read_log(LOG)
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", size)
    assert read_log(FORMATS[form]) == expected


@pytest.mark.parametrize("form", ["crlf", "utf-16", "gzip", "zip"])
def test_a_pipe_that_gives_a_byte_at_a_time_is_read(form):
    data = FORMATS[form]
    content = io.BytesIO(data.encode() if isinstance(data, str) else data)

    class Pipe(io.RawIOBase):
        def readinto(self, buffer):
            return content.readinto(memoryview(buffer)[:1])

    assert read_logs(Pipe(), "job.log") == read_log(LOG)


@pytest.mark.parametrize(
    "data",
    [
        LOG + OTHER,
        format_as_gh(LOG) + format_as_gh(OTHER, "lint"),
        format_as_gh(build_log(STEPS["10_Test.txt"]))
        + format_as_gh(build_log(format_run_step("ruff check"), END), "lint"),
        build_zip({"10_lint.txt": OTHER, "2_test (3.12).txt": LOG}),
    ],
    ids=["joined", "gh", "gh --log-failed", "zip"],
)
def test_multiple_jobs_are_split(data):
    assert [(job.name, job.conclusion) for job in read_log(data)] == [
        ("test (3.12)", "failure"),
        ("lint", "success"),
    ]


def test_an_unpacked_archive_is_read_once_with_its_runner_label(tmp_path):
    files = (
        BY_STEP
        | WHOLE
        | {"test (3.12)/system.txt": build_log("Requested labels: ubuntu-latest"), "a.png": "\0"}
    )
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    (job,) = read_log_directory(tmp_path)
    assert (job.runner, job.steps) == ("ubuntu-latest", read_log(LOG)[0].steps)
    (from_steps,) = read_log_directory(tmp_path / "test (3.12)")
    assert from_steps.steps == job.steps


PAGE = """\
Set up job
2s
Run tests
4s
Run pip install .
Successfully installed alpha-2.0
Run pytest -q
  pytest -q
  shell: /usr/bin/bash -e {0}
  env:
    pythonLocation: /opt/hostedtoolcache/Python/3.11.4/x64
Run with --pdb to debug
FAILED tests/test_a.py::test_a - KeyError: 'k'
Error: Process completed with exit code 1.
"""


@pytest.mark.parametrize(
    "text",
    [
        PAGE,
        f"# It broke\n\n```\n{PAGE}```\n",
        textwrap.indent(PAGE, "    "),
        PAGE.replace(" ", "\xa0").replace("\n", " \n"),
        re.sub(r"(?m)^ +", "", PAGE),
        "".join(f"Sun, 01 Mar 2026 10:00:00 GMT\n{line}\n" for line in PAGE.splitlines()),
        "".join(f"{number}\n{line}\n" for number, line in enumerate(PAGE.splitlines(), 1)),
    ],
    ids=["plain", "markdown", "indented", "odd spaces", "unindented", "times shown", "line numbers"],
)
def test_text_copied_from_the_page_is_read(text):
    (job,) = read_log(text)
    assert [step.script for step in job.steps] == ["pip install .", "pytest -q"]
    assert (job.conclusion, job.failed_step, job.cause) == ("failure", "Run pytest -q", "KeyError: 'k'")
    assert (job.os, job.arch, job.python, list(job.packages)) == ("linux", "x86_64", "3.11.4", ["alpha"])


@pytest.mark.parametrize("margin", ["", "    ", "Sun, 01 Mar 2026 10:00:00 GMT\n"])
def test_a_block_may_end_anywhere_in_text_from_the_page(monkeypatch, margin):
    text = textwrap.indent("Set up job\n" * 50 + PAGE, margin)
    expected = read_log(text)
    for size in range(text.index("Run pip"), len(text), 7):
        monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", size)
        assert read_log(text) == expected, text[:size][-60:]


@pytest.mark.parametrize(
    "text",
    [
        "python: ['3.12']",
        '{"time": "2026-03-01T10:00:00.0000000Z", "line": "##[error]Process completed with exit code 1."}',
        "jobs:\n  test:\n    steps:\n      - name: Run tests\n        shell: bash -l {0}\n",
    ],
)
def test_other_sources_do_not_look_like_logs(text):
    assert not looks_like_log(text)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (gzip.compress(b""), "is empty"),
        (b"Dear diary", "holds no GitHub Actions log"),
        (bytes(range(256)), "holds no GitHub Actions log"),
        (build_zip({}), "holds no GitHub Actions log"),
        (build_zip(WHOLE)[:200], "zip that cannot be read"),
        (b"\x1f\x8b" + bytes(50), "cannot be read"),
        (
            build_zip({"a": build_zip({"b": build_zip({"c": build_zip(WHOLE)})})}),
            "archives within one another",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_non_log_error_names_source(data, message):
    with pytest.raises(SourceError, match=f"job.log .*{message}"):
        read_log(data)


def test_truncated_gzip_is_read_as_truncated_log():
    (job,) = read_log(gzip.compress(LOG.encode(), compresslevel=0)[: LOG.index("##[group]Run pytest")])
    assert (job.name, job.conclusion) == ("test (3.12)", None)


@pytest.mark.parametrize(
    ("limit", "form"),
    [
        ("LOG_BYTES", "crlf"),
        ("LOG_BYTES", "gzip"),
        ("ARCHIVE_BYTES", "zip with steps"),
        ("LOG_KEPT_CHARACTERS", "crlf"),
    ],
)
def test_source_over_limit_is_rejected(monkeypatch, limit, form):
    monkeypatch.setattr(limits, limit, 1500)
    with pytest.raises(SourceError, match="past the limit"):
        read_log(FORMATS[form])


@pytest.mark.parametrize(("copies", "limit"), [(3000, "8 GiB for a log"), (500, "packed over 200 times")])
def test_oversized_gzip_is_rejected_before_reading(tmp_path, copies, limit):
    filler = gzip.compress(f"{STAMP}x\n".encode() * 2**17)
    (tmp_path / "log").write_bytes(gzip.compress(LOG.encode()) + filler * copies)
    with pytest.raises(SourceError, match=limit):
        read_log_directory(tmp_path)


def test_zip_over_compression_ratio_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_BYTES_AT_ANY_RATIO", 2**20)
    with pytest.raises(SourceError, match="packed over 200 times"):
        read_log(build_zip({"0_test.txt": LOG + "\n" * 2**21}))


def test_a_job_has_finished_only_if_its_log_reaches_the_end():
    last = "2026-03-01T10:07:09.0000000Z Cleaning up orphan processes\n"
    assert read_log(LOG + last)[0].finished.isoformat() == "2026-03-01T10:07:09+00:00"
    assert read_log(build_log(format_preamble(), format_run_step("pytest")))[0].finished is None


def test_an_archive_of_too_many_files_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", 3)
    with pytest.raises(SourceError, match="limit of 3 files"):
        read_log(FORMATS["zip with steps"])


def test_overlong_line_is_truncated():
    long_line = "x" * 3 * limits.LINE_CHARACTERS + "Successfully installed beta-1.0"
    (job,) = read_log(build_log(format_run_step("make", long_line, "Successfully installed alpha-2.0"), END))
    assert list(job.packages) == ["alpha"]


def test_archive_members_are_not_extracted(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    jobs = read_log(build_zip({"../0_escaped.txt": LOG, str(tmp_path / "absolute.txt"): OTHER}))
    assert len(jobs) == 2
    assert [path.name for path in tmp_path.rglob("*")] == ["here"]


def test_corrupt_input_raises_only_source_error():
    chance = random.Random(1)
    samples = [form.encode() if isinstance(form, str) else form for form in (*FORMATS.values(), PAGE)]
    outcomes = set()
    for _ in range(600):
        data = bytearray(chance.choice(samples))
        for _ in range(chance.randint(1, 6)):
            start = chance.randrange(len(data))
            data[start : start + chance.choice([1, 1, 9, 40])] = chance.choice([chance.randbytes(1), b"\n"])
        try:
            outcomes.add(bool(read_log(bytes(data))))
        except SourceError:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_output_inside_a_group_with_no_shell_line_is_not_the_script():
    install = (
        "##[group]Run pip install a\npip install a\npip check\nSuccessfully installed a-2.0\n##[endgroup]"
    )
    tests = (
        f"##[group]Run pytest\npytest\n{format_pytest_session('t.py::test_a - KeyError: 1')}\n##[endgroup]"
    )
    (job,) = read_log(build_log(install, tests, EXIT_1))
    assert [step.script for step in job.steps] == ["pip install a\npip check", "pytest"]
    assert (job.packages["a"].version, job.failed_tests[0].id) == ("2.0", "t.py::test_a")


@pytest.mark.parametrize(
    ("status", "digest"), [([], "sha256:" + "1" * 64), (["Status: Image is up to date for redis:7"], None)]
)
def test_a_digest_belongs_to_the_pull_above_it_unless_its_status_names_another(status, digest):
    pull = ["##[command]/usr/bin/docker pull python:3.12", "Digest: sha256:" + "1" * 64, *status]
    create = "##[command]/usr/bin/docker create --name job --workdir /__w/demo/demo python:3.12 tail"
    (job,) = read_log(build_log(format_preamble(), *pull, create, format_run_step("pytest"), END))
    assert (job.image, job.image_digest) == ("python:3.12", digest)
