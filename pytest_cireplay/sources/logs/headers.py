"""Parses the groups in which the runner prints a step's definition and a reusable workflow's inputs."""

import re

from pytest_cireplay.model.ci import Step
from pytest_cireplay.sources.logs.blocks import TIMESTAMP, strip_timestamps

_ACTION = re.compile(r"[\w.-]+/[^\s@]+@\S+|\./\S*|docker://\S+")
# The runner prints one timestamp per message, even if the message has several lines.
_MESSAGE = re.compile(rf"\n{TIMESTAMP} ?", re.ASCII)
# How the output of pip, uv or pytest starts.
_OUTPUT = re.compile(
    rf"\n(?:{TIMESTAMP} )?(?:Collecting |Looking in indexes: |Obtaining |Processing |Requirement already "
    r"|Installing collected |Successfully installed |Resolved \d|Installed \d|==+ "
    r"|Traceback \(|FAILED |ERROR:? |[.FEsxX]+ +\[ *\d+%\]|\d+ (?:passed|failed)\b)"
)
# Detects text copied from a terminal, which pads every line. The runner ends these lines without spaces.
_PADDED = re.compile(r"\n(?:shell: .{1,300}\{0\}\S{0,5}|with:|env:) +(?:\n|\Z)")
_ENTRY = re.compile(r" {0,2}([^\s:]+):(?: (.*))?", re.DOTALL)
_UNSTAMPED_ENTRY = re.compile(r"\n(?=  [\w.-]+:(?: |\n|\Z)|(?:with|env):(?:\n|\Z))")


def parse_step(title: str, body: str) -> Step | None:
    """Return the step that a `Run ...` group defines, or None if a script printed the group."""
    command = title.removeprefix("Run ").strip()
    if _PADDED.search(strip_timestamps(body)):
        body = "\n".join(line.rstrip(" ") for line in body.split("\n"))
    text = strip_timestamps(body)
    first_line = text[1:].partition("\n")[0].strip()
    if _ACTION.fullmatch(command) and first_line in ("with:", "env:", ""):
        sections = _parse_sections(body)
        if sections or not text.strip():
            return Step(
                title=title, uses=command, inputs=sections.get("with:", {}), env=sections.get("env:", {})
            )
    shell = _find_last_shell(body)
    if shell:
        script = strip_timestamps(body[: shell.start()])[1:].strip("\n") or command
        env = _parse_sections(body[shell.end() :]).get("env:", {})
        return Step(title=title, script=script, shell=shell[1].strip(), env=env)
    if first_line == command:
        script, _, _ = text[1:].partition("\nenv:\n")
        return Step(title=title, script=script.strip("\n"), env=_parse_sections(body).get("env:", {}))
    return None


def split_trailing_output(body: str) -> tuple[str, str]:
    """Split a group's `body` into (step definition, output). Only a trimmed log has output in the group."""
    if "shell: " in body or "with:" in body:
        return body, ""
    output = _OUTPUT.search(body)
    if output is None:
        return body, ""
    return body[: output.start()], body[output.start() :]


def parse_inputs(body: str) -> dict[str, str]:
    """Return the inputs of a reusable workflow, from the body of their group."""
    return _parse_sections(body, "with:").get("with:", {})


def _find_last_shell(body: str) -> re.Match[str] | None:
    # A script or a variable may hold such a line too, but only the runner's has a timestamp.
    timestamp = f"{TIMESTAMP} " if _MESSAGE.match(body) else ""
    found = list(re.finditer(rf"\n{timestamp}shell: (?=[^\n]*\{{0\}})(.*)", body))
    return found[-1] if found else None


def _parse_sections(body: str, section: str | None = None) -> dict[str, dict[str, str]]:
    """Return the `key: value` entries under `with:` and `env:`.

    `section` is the heading that `body` starts in.
    """
    sections: dict[str, dict[str, str]] = {}
    for message in _split_messages(body):
        if message.rstrip() in ("with:", "env:"):
            section = message.rstrip()
        elif section and (entry := _ENTRY.fullmatch(message)):
            sections.setdefault(section, {})[entry[1]] = entry[2] or ""
    return sections


def _split_messages(body: str) -> list[str]:
    """Split a group's body into the runner's messages: a heading, or an entry with all its lines."""
    if not _MESSAGE.match(body):
        indented = "\n  " in body
        return _UNSTAMPED_ENTRY.split(body) if indented else body.split("\n")
    messages: list[list[str]] = []
    for message in _MESSAGE.split(body):
        # Older runners timestamp every line of a value, so only its format distinguishes it from a key.
        if not messages or message.rstrip() in ("with:", "env:") or re.match(r"  [^\s:]+:(?: |$)", message):
            messages.append([message])
        else:
            messages[-1].append(message)
    return ["\n".join(lines) for lines in messages]
