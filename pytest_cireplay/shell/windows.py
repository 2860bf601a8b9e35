"""Lists the commands in a PowerShell or cmd script. Nothing is run."""

import re
import shlex
from collections.abc import Iterator

from pytest_cireplay.shell.command import Command

_CONTINUED = re.compile(r"[ \t][`^]\r?\n")
_WORD = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*'|\$\{[^}\n]*\}+|[^\s;|&{}"'])+|[;|&{}\n]""")
_COMMENT = re.compile(r"^\s*(?:#|::|(?i:rem)\s).*|[ \t]#.*", re.MULTILINE)
_REDIRECTION = re.compile(r" [\d*]?>>?(?:&\d| ?\S+)")
# An expansion, a pipe, a block, a cmdlet or a script for Windows.
_NEEDS_WINDOWS = re.compile(
    r"[$%|<>{}()@]|(?:^|[\s;&])(?:[A-Z][a-z]+-[A-Z]|(?i:set|call|if)\s)|(?i:\.(?:ps1|bat|cmd)\b)"
)


def iter_windows_commands(script: str) -> Iterator[Command]:
    """Yield every command that the script may run, in the order written."""
    words: list[str] = []
    for word in [*_WORD.findall(_REDIRECTION.sub("", _normalize_script(script))), "\n"]:
        if word not in ";|&{}\n":
            words.append(word)
        elif words:
            if words[0].lower() == "call":
                del words[0]
            yield Command(text=" ".join(words), argv=tuple(re.sub(r"""["']""", "", each) for each in words))
            words = []


def translate_to_bash(script: str) -> str | None:
    """Return `script` translated to bash, or None if it has anything other than plain commands."""
    without_literals = re.sub(r"'[^'\n]*'|\"[^\"$%\n]*\"", "word", _normalize_script(script))
    if _NEEDS_WINDOWS.search(without_literals):
        return None
    lines = []
    for command in iter_windows_commands(script):
        lines.append(shlex.join(word.replace("\\", "/") for word in command.argv))
    return "\n".join(lines)


def _normalize_script(script: str) -> str:
    """Return the script without comments, and with each continued line joined."""
    return _CONTINUED.sub(" ", _COMMENT.sub("", script))
