"""Strips the formatting that pasting adds to a document. Line numbers are preserved for error messages."""

import json
import re
import textwrap
from contextlib import suppress
from itertools import islice, zip_longest

_MAX_FENCES = 200
_FENCE = re.compile(r"^ {0,3}(?:```+|~~~+)[\w ]{0,20}$", re.MULTILINE)
_YAML_BLOCK_SCALAR = re.compile(r": [|>][-+]?$", re.MULTILINE)
# A line of YAML that opens a list or a mapping, or the start of a JSON object.
_DATA = re.compile(r"""^[ \t]*(?:- +)?["']?[\w-]+["']?:(?: *$| +\[)|\{\s*\\*["']""", re.MULTILINE)
_QUOTE_MARK = re.compile(r"^> ?", re.MULTILINE)
_UNQUOTED_LINE = re.compile(r"^[^>\n]", re.MULTILINE)
# The non-YAML lines above a pasted document: blank lines, prose, and a sentence that ends in a colon. A lone
# bracket does not match, because it is the remainder of a list whose beginning was truncated.
_TITLE = re.compile(
    r"""\A(?:\n
    | (?:\[[\w ]+\]\ )? [^\s:\[\]{}\-&!] (?:[^\n:\[\]{}]|:(?=[\w/\\])|\[[\w ]+\](?=\ )){0,500}\n
    | \w+\ [^\n:\[\]{}]*:\n(?=\n*[\w-]+:)
    ){1,200}""",
    re.VERBOSE,
)


def strip_quote_marks(text: str) -> str:
    """Return `text` without its `>` prefixes, if all of it is a Markdown quote."""
    is_quote = text.lstrip().startswith(">") and not _UNQUOTED_LINE.search(text)
    return _QUOTE_MARK.sub("", text) if is_quote else text


def extract_code_block(text: str) -> str:
    """Return the contents of the only Markdown code block, or of the first with data, or else `text`."""
    fences = list(islice(_FENCE.finditer(text), _MAX_FENCES))
    if not fences or _YAML_BLOCK_SCALAR.search(text, 0, fences[0].start()):
        return text
    for opening, closing in zip_longest(fences[::2], fences[1::2]):
        block = text[opening.end() : closing.start() if closing else None]
        if len(fences) <= 2 or _DATA.search(block):
            return "\n" * text.count("\n", 0, opening.end()) + block
    return text


def normalize_yaml(text: str) -> str:
    """Strip from `text` a title, common indentation, no-break spaces and JSON string quoting."""
    if text.lstrip().startswith('"'):
        with suppress(ValueError):
            text = json.loads(text)
    text = _TITLE.sub(lambda title: "\n" * title[0].count("\n"), text.replace("\xa0", " "))
    is_indented = not re.search(r"(?m)^\S", text)
    return textwrap.dedent(text) if is_indented else text
