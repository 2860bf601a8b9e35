"""Reads a matrix: `{"include": [...]}`, axes with include and exclude, or a bare list of cells."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from pytest_cireplay import limits
from pytest_cireplay.conventions.axes import Axes
from pytest_cireplay.conventions.cellids import assign_unique_ids
from pytest_cireplay.conventions.cells import build_include_entry, make_cell
from pytest_cireplay.conventions.values import iter_leaves, normalize_key
from pytest_cireplay.credentials import MASK
from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.ci import Cell, Run, SourceWarning
from pytest_cireplay.sources import truncation
from pytest_cireplay.sources.expansion import check_count, expand_matrix
from pytest_cireplay.sources.json_documents import contains_json, find_json, iter_json
from pytest_cireplay.sources.masked_braces import restore_masked_braces
from pytest_cireplay.sources.pasted import extract_code_block, normalize_yaml
from pytest_cireplay.text import to_one_line
lazy from pytest_cireplay.sources.yaml_documents import load_yaml

_LISTED_FIELDS = ("id", "python", "os", "arch", "accelerator", "accelerator_version", "image")
_WRAPPERS = ("strategy", "matrix", "buildmatrix")
# Any line of YAML.
_YAML_ENTRY = re.compile(r"""^[ \t]*(?:- |["']?[\w-]+["']?[ \t]*:(?:\s|$)|[\[{])""", re.MULTILINE)
# A line of YAML that starts a list, or a list in Python's quotes. JSON has neither.
_YAML_LIST = re.compile(
    r"""^[ \t]*(?:- +[\w-]+: |[\w-]+:[ \t]*(?:&\w+[ \t]*)?(?:\[|\n[ \t]*-\s)|[\[{]+')""", re.MULTILINE
)
_OPENS_AS_FLOW = re.compile(r"\s*(?:\{|\[\s*(?:\{|$))")
# The `matrix=` of a line written to GITHUB_OUTPUT.
_ASSIGNMENT = re.compile(r"\A\s*[\w-]+=")


class _ParsedMatrices(NamedTuple):
    """The matrices in a text, as plain data."""

    matrices: list[dict[str, Any]]
    is_yaml: bool = False


def read_matrix(text: str, source: str) -> Run | None:
    """Return the cells of the matrix in the text, or None if it holds none. Raises SourceError.

    The text is JSON or YAML, as it was saved or pasted.
    """
    warnings = []
    restored = restore_masked_braces(text)
    if restored != text:
        text = restored
        warnings.append(f"{source}: a secret masked the matrix's braces as {MASK}; they were restored.")
    matrices, is_yaml = _parse_matrices(text, source)
    if not matrices:
        return None
    if is_yaml:
        warnings += truncation.check_matrix(extract_code_block(text), matrices[0], source)
    cells = []
    for matrix in matrices:
        cells += [_build_cell(values, source) for values in _expand_values(matrix, source)]
        check_count(len(cells), source)
        for key in matrix:
            if key.lower() in ("includes", "excludes"):
                warnings.append(f"{source}: `{key}` is read as an axis. Did you mean `{key[:-1]}`?")
    if not cells:
        warnings.append(f"{source}: the matrix has no cells.")
    for cell in cells:
        warnings += _find_likely_mistakes(cell, source)
    return Run(cells=assign_unique_ids(cells), warnings=tuple(map(SourceWarning, dict.fromkeys(warnings))))


def has_known_axis(cell: Cell) -> bool:
    """Return whether the cell names a Python, a runner, an OS, an image or an accelerator."""
    axes = Axes({key: value for key, value in cell.values.items() if not isinstance(value, dict)})
    return any(
        (axes.get_python(), axes.get_runner(), axes.get_os(), axes.get_image(), axes.get_accelerator()[0])
    )


def _parse_matrices(text: str, source: str) -> _ParsedMatrices:
    """Parse `text` as JSON or YAML, whichever it resembles, and fall back to the other format."""
    body = _ASSIGNMENT.sub("", extract_code_block(text))
    # YAML may hold JSON, as in `include: [{"python": "3.9"}]`, which is then only a part of the matrix.
    if _YAML_LIST.search(body):
        try:
            return _parse_yaml(body, source)
        except SourceError as error:
            return _try_fallback(lambda: _parse_json(body, source, whole_only=True), error)
    if _OPENS_AS_FLOW.match(body):
        try:
            return _parse_json(body, source) if contains_json(body) else _parse_yaml(body, source)
        except SourceError as error:
            return _try_fallback(lambda: _parse_yaml(body, source), error)
    if contains_json(text):
        found = _parse_json(body if contains_json(body) else text, source)
        if found.matrices:
            return found
    return _try_parse_yaml(body, source)


def _try_fallback(read: Callable[[], _ParsedMatrices], error: SourceError) -> _ParsedMatrices:
    """Return the result of `read` if it has a matrix, or else raise the original `error`."""
    with suppress(SourceError):
        found = read()
        if found.matrices:
            return found
    raise error


def _parse_json(body: str, source: str, *, whole_only: bool = False) -> _ParsedMatrices:
    """Read the text as JSON. With `whole_only`, only an object with an `include` list is a matrix."""
    documents = list(iter_json(body, source, numbers_as_written=True))
    if whole_only:
        documents = [
            data for data in documents if isinstance(data, dict) and isinstance(data.get("include"), list)
        ]
    if len(documents) > 1 and all(map(_is_cell, documents)) and all(map(_is_json_line, body.splitlines())):
        return _ParsedMatrices([{"include": documents}])
    matrices = [_extract_matrix(data, source) for data in documents]
    return _ParsedMatrices([matrix for matrix in matrices if matrix is not None])


def _parse_yaml(body: str, source: str) -> _ParsedMatrices:
    data = load_yaml(normalize_yaml(body), source, numbers_as_written=True).data
    matrix = _extract_matrix(data, source)
    if matrix is None:
        return _ParsedMatrices([])
    return _ParsedMatrices([matrix], is_yaml=bool(matrix))


def _try_parse_yaml(body: str, source: str) -> _ParsedMatrices:
    """Parse `body` as YAML. A syntax error is ignored, since the text may not be a matrix."""
    with suppress(SourceError):
        if _YAML_ENTRY.search(normalize_yaml(body)):
            return _parse_yaml(body, source)
    return _ParsedMatrices([])


def _is_json_line(line: str) -> bool:
    """Return whether the line could be one that `jq -c '.include[]'` prints."""
    return not line.strip() or (line.startswith("{") and line.rstrip().endswith("}"))


def _is_cell(data: Any) -> bool:
    return isinstance(data, dict) and not any(isinstance(value, list) for value in data.values())


def _extract_matrix(data: Any, source: str) -> dict[str, Any] | None:
    """Return the matrix that the data is or wraps, or None if it is something else."""
    if isinstance(data, list):
        is_list_of_cells = not data or any(isinstance(item, dict) for item in data)
        return {"include": data} if is_list_of_cells else None
    if not isinstance(data, dict):
        return None
    if "schema" in data and isinstance(data.get("cells"), list):
        return _parse_cell_listing(data["cells"])
    for key, value in data.items():
        if _is_matrix_wrapper(key, value, is_only_key=len(data) == 1):
            return _unwrap_matrix(key, value, source)
    has_include = any(key.lower() == "include" for key in data)
    return data if has_include or not _is_cell(data) else None


def _is_matrix_wrapper(key: str, value: Any, *, is_only_key: bool) -> bool:
    """Return whether `key` wraps the matrix, as `strategy:` and `matrix:` do, rather than naming an axis."""
    is_wrapper_key = normalize_key(key) in _WRAPPERS
    if isinstance(value, dict):
        return is_wrapper_key or is_only_key
    if isinstance(value, list):
        return is_wrapper_key and is_only_key
    return is_wrapper_key and isinstance(value, str) and (contains_json(value) or "${{" in value)


def _unwrap_matrix(key: str, value: Any, source: str) -> dict[str, Any] | None:
    if not isinstance(value, str):
        return _extract_matrix(value, source)
    if contains_json(value):
        return _extract_matrix(find_json(value, source, numbers_as_written=True), source)
    return {key: value}  # `_expand_values` rejects this, with a message about the expression.


def _parse_cell_listing(cells: list[Any]) -> dict[str, Any] | None:
    """Return the matrix of the cells that `cireplay matrix --json` printed."""
    if not all(isinstance(cell, dict) and isinstance(cell.get("values"), dict) for cell in cells):
        return None
    return {"include": [_build_listing_entry(cell) for cell in cells[: limits.CELLS + 1]]}


def _build_listing_entry(listed: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {"id": "cell", "needs_gpu": listed.get("needs_gpu") is True}
    fields |= {name: listed[name] for name in _LISTED_FIELDS if isinstance(listed.get(name), str)}
    return build_include_entry(Cell(values=listed["values"], **fields))


def _expand_values(matrix: dict[str, Any], source: str) -> list[dict[str, Any]]:
    """Return the values of each cell of the matrix."""
    for _, leaf in iter_leaves(matrix):
        if isinstance(leaf, str) and "${{" in leaf:
            raise SourceError(
                f"{source}: the matrix holds the expression {to_one_line(leaf, 80)}. "
                "Give the whole workflow, "
                "or replace the expression with its value."
            )
    if list(matrix.values()) == [[]] and next(iter(matrix)).lower() == "include":
        return []  # what a generator prints when it has nothing to build
    return [cell.values for cell in expand_matrix(matrix, source)]


def _build_cell(values: dict[str, Any], source: str) -> Cell:
    try:
        return make_cell(values)
    except SourceError as error:
        raise SourceError(f"{source}: {error}") from error


def _find_likely_mistakes(cell: Cell, source: str) -> list[str]:
    warnings = [
        f"{source}: a secret masks a value of {to_one_line(str(path[0]))}; it stays as {MASK}."
        for path, leaf in iter_leaves(cell.values)
        if isinstance(leaf, str) and MASK in leaf
    ]
    if cell.python == "3.1":
        warnings.append(f'{source}: a cell has Python 3.1. If 3.10 was meant, write "3.10", in quotes.')
    return warnings
