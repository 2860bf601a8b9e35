"""Detects commands that upload, publish or deploy."""

import re

from pytest_cireplay.shell.programs import Argv, make_word_set, strip_python_module, unwrap_launchers

_UPLOADS = re.compile(
    r"(?:twine upload|(?:uv|poetry|pdm|hatch|flit|npm|cargo) publish|maturin (?:upload|publish)"
    r"|(?:git|docker) push|mkdocs gh-deploy|mike deploy|anaconda upload|codecov|codecovcli|coveralls"
    r"|gh (?:release|pr|issue) (?:create|upload|edit|comment|merge|review|close|delete))(?: .*)?"
    r"|aws s3 (?:cp|sync) .* s3://\S*(?: -.*)?"
    # Codecov's uploader is downloaded and checked before it runs.
    r"|(?:curl|wget|chmod|gpgv?|shasum|sha256sum) (?:.*[ /.])?codecov(?:\.io\S*|\.SHA\S+)?(?: .*)?"
    r"|(?:ba)?sh <\(curl ?[^)]*codecov\.io.*",
    re.DOTALL,
)
_LOCAL_UPLOAD = re.compile(r" --dry-run\b|^git push(?: -\S+)* \"?(?:\.{0,2}/|\$\{?RUNNER_TEMP|file:)")
_GIT_OPTIONS = re.compile(r"^git(?: -[Cc] \S+)+")
# In a script that uploads, these commands only prepare the upload.
_PREPARING_PROGRAMS = make_word_set(": true echo printf cd set ls mkdir chmod cp mv")
_PREPARING_COMMANDS = re.compile(
    r"(?:git (?:config|add|commit|tag|remote|fetch|checkout|pull)|docker (?:login|tag))(?: .*)?", re.DOTALL
)
_INSTALL_COMMAND = re.compile(r"(?:(?:uv )?pip|pipx|uv tool) install .*", re.DOTALL)


def is_upload(argv: Argv) -> bool:
    """Return whether the command sends something to a registry, a repository or a service."""
    command = _format_command(argv)
    return _UPLOADS.fullmatch(command) is not None and not _LOCAL_UPLOAD.search(command)


def is_preparation(argv: Argv) -> bool:
    """Return whether the command checks nothing, and is of the kind that precedes an upload."""
    command = _format_command(argv)
    return command.partition(" ")[0] in _PREPARING_PROGRAMS or bool(_PREPARING_COMMANDS.fullmatch(command))


def is_install(argv: Argv) -> bool:
    """Return whether the command installs Python packages."""
    return _INSTALL_COMMAND.fullmatch(_format_command(argv)) is not None


def _format_command(argv: Argv) -> str:
    """Return the command without its launchers, and with the plain name of its program."""
    return _GIT_OPTIONS.sub("git", " ".join(strip_python_module(unwrap_launchers(argv)[1])))
