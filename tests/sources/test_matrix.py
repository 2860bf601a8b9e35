import json
from pathlib import Path

import pytest

from pytest_cireplay import limits
from pytest_cireplay import sources as reader
from pytest_cireplay.cli.main import main
from pytest_cireplay.conventions.pytorch import names
from pytest_cireplay.errors import SourceError
from pytest_cireplay.sources.expansion import expand_matrix
from pytest_cireplay.sources.yaml_documents import load_yaml

CELLS = [{"os": "ubuntu-latest", "python": "3.9"}, {"os": "ubuntu-latest", "python": "3.10"}]
JSON = json.dumps({"include": CELLS})
PRETTY = json.dumps({"include": CELLS}, indent=2)
YAML = "os: [ubuntu-latest]\npython:\n  - 3.9\n  - 3.10\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "ma matrice été"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader.read([str(path)])

    return read


def indent_text(text):
    return "".join(f"    {line}" for line in text.splitlines(keepends=True))


ORDINARY = {
    "include": JSON,
    "bare list": json.dumps(CELLS),
    "axes": '{"os": ["ubuntu-latest"], "python": ["3.9", "3.10"]}',
    "numbers for versions": '{"os": ["ubuntu-latest"], "python": [3.9, 3.10]}',
    "bom": f"\ufeff{JSON}",
    "crlf": PRETTY.replace("\n", "\r\n"),
    "utf-16": PRETTY.encode("utf-16"),
    "utf-16 without a bom": PRETTY.encode("utf-16-le"),
    "title": f"[CI] The matrix {{main}}\n\n{PRETTY}",
    "title with a colon": f"Matrix: [nightly]\n{JSON}\n",
    "title in latin-1": f"Matrice d'été\n{JSON}".encode("latin-1"),
    "text after": f"{JSON}\nThanks!\n",
    "fence": f"Here it is:\n```json\n{PRETTY}\n```\nAny idea?",
    "GITHUB_OUTPUT": f"matrix={JSON}\n",
    "GITHUB_OUTPUT among others": f"sha=abc\nmatrix={JSON}\nok=true\n",
    "GITHUB_OUTPUT with a delimiter": f"matrix<<EOF\n{PRETTY}\nEOF\n",
    "input line": f"  build-matrix: {JSON}\n",
    "in a string": json.dumps(JSON),
    "a list in a string": json.dumps(json.dumps(CELLS, indent=1)),
    "in two strings": json.dumps(json.dumps(PRETTY)),
    "in a string under a key": json.dumps({"matrix": JSON}),
    "escaped without quotes": json.dumps(JSON)[1:-1],
    "in shell quotes": f"echo '{JSON}'",
    "trailing commas": JSON.replace("}]", ",},]"),
    "comments": PRETTY.replace("[", "[ // all of them"),
    "curly quotes": JSON.replace('"', "\u201d"),
    "no-break spaces": PRETTY.replace(" ", "\xa0"),
    "python's repr": repr({"include": CELLS}),
    "json lines": "\n".join(map(json.dumps, CELLS)),
    "include in another case": JSON.replace("include", "Include"),
    "under matrix": json.dumps({"matrix": {"include": CELLS}}),
    "yaml": YAML,
    "yaml in utf-16": YAML.encode("utf-16"),
    "yaml with crlf": YAML.replace("\n", "\r\n"),
    "yaml indented": indent_text(YAML),
    "yaml under strategy": indent_text(f"strategy:\n  fail-fast: false\n  matrix:\n{indent_text(YAML)}"),
    "yaml with a title": f"Our matrix\n\n{YAML}",
    "yaml in a fence": f"See:\n\n```yaml\n{YAML}```\n",
    "yaml with markers": f"# comment\n---\n{YAML}...\n",
    "yaml list": "- os: ubuntu-latest\n  python: 3.9\n- {os: ubuntu-latest, python: 3.10}\n",
    "yaml list of json": "include:\n" + "".join(f"- {json.dumps(cell)}\n" for cell in CELLS),
    "yaml that holds json": f"os: [ubuntu-latest]\npython: [3.9]\ninclude: {json.dumps(CELLS[1:])}\n",
    "yaml that starts with json": f"include: {json.dumps(CELLS[1:])}\nos: [ubuntu-latest]\npython: [3.9]\n",
    "yaml flow": "{os: [ubuntu-latest], python: [3.9, 3.10]}",
    "yaml merge key": "- &a {os: ubuntu-latest, python: 3.9}\n- {<<: *a, python: 3.10}\n",
}


@pytest.mark.parametrize("form", ORDINARY)
def test_a_matrix_gives_the_same_cells_however_it_is_saved(read, form):
    run = read(ORDINARY[form])
    assert [cell.values for cell in run.cells] == CELLS
    assert [cell.id for cell in run.cells] == ["py3.9-ubuntu-latest", "py3.10-ubuntu-latest"]
    assert run.warnings == ()


@pytest.mark.parametrize("form", ["include", "bare list", "axes", "title", "in a string", "yaml flow"])
def test_truncated_matrix_is_never_read_as_smaller_matrix(read, form):
    text = ORDINARY[form]
    for length in range(1, text.rindex("]")):
        with pytest.raises(SourceError):
            read(text[:length])


@pytest.mark.parametrize("matrix", [{"include": CELLS}, {"python": ["3.8"], "include": CELLS}, CELLS])
def test_a_matrix_without_its_beginning_is_refused(read, matrix):
    text = json.dumps(matrix)
    for start in range(1, len(text)):
        with pytest.raises(SourceError):
            read(text[start:])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("Dear all,\nCI is red.\n", "is not a matrix"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "is not a matrix"),
        (JSON[:-9], "line 1, column .*cut off"),
        ("python: [3.9]\nos: [ubuntu-latest, mac", "line 2.*cut off"),
        ("python:\n\t- 3.9\n", "tab"),
        ("python: [3.9]\npython: [3.10]\n", "line 2.*given twice"),
        ('{"python": ["3.9"], "python": ["3.10"]}', "given twice"),
        ("python: [3.9]\nos: linux\n", "'os' must be a list"),
        ("python: []\n", "'python' has no values"),
        ("python: [3.9]\nexclude: [{pyton: 3.9}]\n", "not an axis. Did you mean 'python'"),
        ("python: [3.9]\ninclude: [{}]\n", "entry 1 is empty"),
        ('{"include": [{"python": "3.9"}, "3.10"]}', "entry 2 must be a mapping"),
        ("python: ['${{ inputs.python }}']\n", "expression"),
        ("matrix: ${{ fromJSON(needs.plan.outputs.cells) }}\n", "expression"),
        ("python: &a [*a]\n", "alias"),
        ("include: [{cireplay: {os: beos}}]", "été.*must be one of linux"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_cause(read, text, message):
    with pytest.raises(SourceError, match=message):
        read(text)


BILLION_LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
DEEP_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))
OVER_LIMITS = {
    "cells": (json.dumps({f"axis{n}": [1, 2] for n in range(40)}), "1,099,511,627,776 cells"),
    "includes": (json.dumps([{"n": n} for n in range(limits.CELLS + 1)]), "4,097 cells"),
    "values": (json.dumps({"n": list(range(4000)), "include": [{"m": 1}] * 4000}), "1,000,000 values"),
    "json nesting": ('{"a":' * 100 + "1" + "}" * 100, "nested"),
    "json recursion": ('{"a":' * 100_000, "nested"),
    "yaml nesting": ("a: " + "[" * 100_000, "nested"),
    "yaml aliases": (BILLION_LAUGHS, "aliases"),
    "nesting by aliases": (DEEP_ALIASES, "nested"),
}


@pytest.mark.parametrize("limit", OVER_LIMITS)
def test_matrix_over_limit_is_rejected(read, limit):
    text, message = OVER_LIMITS[limit]
    with pytest.raises(SourceError, match=message):
        read(text)


def test_oversized_document_is_rejected(read):
    with pytest.raises(SourceError, match="4 MiB"):
        read(JSON + " " * limits.DOCUMENT_BYTES)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("python: [3.9]\nexcludes: [{python: 3.9}]", "Did you mean `exclude`"),
        ('{"py": [3.1]}', "If 3.10 was meant"),
    ],
)
def test_likely_mistake_produces_warning(read, text, warning):
    assert warning in read(text).warnings[0].message


def test_a_generator_with_nothing_to_build_gives_no_cells(read):
    run = read('{"include": []}')
    assert run.cells == ()
    assert "no cells" in run.warnings[0].message


@pytest.mark.parametrize(
    ("matrix", "cells"),
    [
        ({"a": [1, 2], "b": ["x", "y"]}, [(1, "x"), (1, "y"), (2, "x"), (2, "y")]),
        (
            {"py": ["3.9", "3.12"], "exclude": [{"py": "3.9"}], "include": [{"py": "3.9"}]},
            [("3.12",), ("3.9",)],
        ),
        ({"a": [1, 2], "include": [{"c": "x"}, {"a": 2, "C": "y"}]}, [(1, "x"), (2, "y")]),
        ({"a": [1], "include": [{"c": "x", "a": 3}, {"a": 3, "c": "y"}]}, [(1,), (3, "x"), (3, "y")]),
        ({"py": ["3.10", "3.11"], "exclude": [{"PY": 3.1}]}, [("3.11",)]),
        ({"py": ["3.10", "3.1"], "exclude": [{"py": "3.1"}]}, [("3.10",)]),
        ({"os": ["Linux", "mac"], "exclude": [{"os": "LINUX"}]}, [("mac",)]),
        ({"t": [{"k": 1, "n": 1}, {"k": 2}], "exclude": [{"t": {"k": 1}}]}, [({"k": 2},)]),
        ({"t": [["a", "b"], ["b", "a"]], "exclude": [{"t": ["a"]}]}, [(["b", "a"],)]),
        ({"a": [0, "", None, "x"], "exclude": [{"a": False}]}, [("x",)]),
    ],
)
def test_include_and_exclude_follow_githubs_rules(matrix, cells):
    assert [tuple(cell.values.values()) for cell in expand_matrix(matrix, "matrix")] == cells


def test_included_extra_values_are_not_in_job_name():
    extended, appended = expand_matrix({"a": [1], "include": [{"b": 2}, {"b": 3, "a": 4}]}, "matrix")
    assert (extended.name_values, appended.name_values) == ({"a": 1}, {"a": 4, "b": 3})


def test_a_workflows_yaml_is_typed_as_github_types_it():
    text = "on: [no, True, ~, 010, 0o10, 0x10, 1e3, 1_000, 2025-01-02, '3.10', !!str 1]\npy: [3.10, 13.0]"
    loaded = load_yaml(text, "ci.yml", numbers_as_written=False)
    expected = {
        "on": ["no", True, None, 10, 8, 16, 1000, "1_000", "2025-01-02", "3.10", "1"],
        "py": [3.1, 13],
    }
    assert json.dumps(loaded.data) == json.dumps(expected)
    assert [(zero.path, zero.line, zero.written) for zero in loaded.lost_zeros] == [
        (("py", 0), 2, "3.10"),
        (("py", 1), 2, "13.0"),
    ]


@pytest.mark.parametrize(
    ("masked", "values"),
    [
        ('***"include": [***"py": "3.12", "on": true***, ***"py": "3.9"***]***', {"py": "3.12", "on": True}),
        ('***"include": [***"t": ***"py": "3.12"***]***', {"t": {"py": "3.12"}}),
        (
            '***"include": [***"py": "3.12", "n": ***, "s": "a***b"***]***',
            {"py": "3.12", "n": "***", "s": "a***b"},
        ),
    ],
)
def test_masked_braces_are_restored_and_masked_values_are_not_guessed(read, masked, values):
    run = read(masked)
    assert run.cells[0].values == values
    assert "restored" in run.warnings[0].message


@pytest.mark.parametrize(
    ("name", "count", "platform"),
    [
        ("linux", 64, ("linux", "x86_64")),
        ("linux-aarch64", 40, ("linux", "aarch64")),
        ("windows", 40, ("windows", "x86_64")),
        ("macos", 8, ("macos", "aarch64")),
    ],
)
def test_bundled_matrices_match_build_names(name, count, platform):
    run = reader.read([str(Path(__file__).parents[2] / "matrices" / f"pytorch-{name}.yml")])
    assert len(run.cells) == count
    for cell in run.cells:
        assert (cell.os, cell.arch) == platform
        assert names.parse_build_name(cell.id).items() <= cell.values.items()
        assert cell.values["installation"].endswith(f"/nightly/{cell.values['desired_cuda']}")


def test_the_command_prints_a_table_without_escape_codes(tmp_path, capsys):
    (source := tmp_path / "m.json").write_text(
        json.dumps([{"py": "3.9", "image": "a\x1b[31mb"}, {"py": "3.13t"}])
    )
    assert main(["matrix", str(source)]) == 0
    assert [line.split()[1:] for line in capsys.readouterr().out.splitlines()[:3]] == [
        ["python", "os", "image"],
        ["3.9", "linux", "ab"],
        ["3.13t", "-", "-"],
    ]


@pytest.mark.parametrize("output", [["-o", "-"], ["--json"]])
def test_matrix_command_output_round_trips(tmp_path, capsys, read, output):
    (source := tmp_path / "m.yml").write_text(YAML + "include: [{python: 3.9}, {os: linux}, {os: linux}]")
    assert main(["matrix", str(source), *output]) == 0
    assert read(capsys.readouterr().out).cells == reader.read([str(source)]).cells


def test_the_command_writes_a_matrix_but_not_over_its_source(tmp_path):
    (source := tmp_path / "m.yml").write_text(YAML)
    assert main(["matrix", str(source), "-o", str(tmp_path / "out.json")]) == 0
    assert json.loads((tmp_path / "out.json").read_text()) == {"include": CELLS}
    assert main(["matrix", str(source), "-o", str(source)]) == 4
    assert source.read_text() == YAML


def test_the_command_overwrites_only_its_own_file_unless_forced(tmp_path, capsys):
    (source := tmp_path / "m.yml").write_text(YAML)
    (other := tmp_path / "notes.json").write_text('{"mine": 1}')
    command = ["matrix", str(source), "-o", str(other)]
    assert (main(command), other.read_text()) == (4, '{"mine": 1}')
    assert "--force" in capsys.readouterr().err
    assert (main([*command, "--force"]), main(command)) == (0, 0)
    assert json.loads(other.read_text()) == {"include": CELLS}


def test_credentials_in_a_value_are_not_printed(tmp_path, capsys):
    (source := tmp_path / "m.yml").write_text("index: ['https://me:hunter2@example.org/simple']")
    assert main(["matrix", str(source), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cells"][0]["values"] == {
        "index": "https://***@example.org/simple"
    }
