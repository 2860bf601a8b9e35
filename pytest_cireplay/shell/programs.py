"""Finds the program that a command runs, behind launchers such as `env` and `uv run`."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import dropwhile

Argv = tuple[str, ...]
Options = dict[str, str]  # A flag's value is "".


def make_word_set(text: str) -> frozenset[str]:
    """Return the words of a text as a set."""
    return frozenset(text.split())


# These sets hold the options that take a value, which must not be mistaken for the command.
_UV_OPTIONS = make_word_set(
    """--extra --no-extra --group --no-group --only-group --with -w --with-editable --with-requirements
    --package --python -p --index --default-index --index-url -i --extra-index-url --find-links -f --from
    --index-strategy --keyring-provider --upgrade-package -P --resolution --prerelease --fork-strategy
    --exclude-newer --exclude-newer-package --reinstall-package --link-mode --config-setting -C
    --config-settings --no-build-isolation-package --no-build-package --no-binary-package --cache-dir
    --refresh-package --directory --project --config-file --env-file --color --python-preference
    --allow-insecure-host --python-platform --no-install-package --constraints -c --torch-backend"""
)
_CONDA_OPTIONS = make_word_set("-n --name -p --prefix --cwd -r --root-prefix")
# Each program that runs another command, with its options that take a value.
_LAUNCHERS = {
    "env": make_word_set("-u --unset -C --chdir"),
    "time": make_word_set("-f -o"),
    "timeout": make_word_set("-s --signal -k --kill-after"),
    "xvfb-run": make_word_set("-s --server-args -n --server-num -e --error-file -f --auth-file -w --wait"),
    "nice": make_word_set("-n"),
    "stdbuf": make_word_set("-i -o -e"),
    "sudo": make_word_set("-u -g"),
    **dict.fromkeys(
        ("nohup", "exec", "catchsegv", "dbus-run-session", "pipenv run", "rye run"), make_word_set("")
    ),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run"), _CONDA_OPTIONS),
    **dict.fromkeys(("uv run", "uvx", "uv tool run"), _UV_OPTIONS),
    "pipx run": make_word_set("--spec --python --pip-args --index-url"),
    "poetry run": make_word_set("-C --directory -P --project"),
    "pdm run": make_word_set("-p --project --venv"),
    "hatch run": make_word_set(""),
    "pixi run": make_word_set("-e --environment --manifest-path"),
}
_PYTHON_OPTIONS = make_word_set("-W -X -m -c --check-hash-based-pycs")
_PYTHON = re.compile(r"(?:python|pypy)w?(?:\d(?:\.\d+)?t?)?|py")


def get_program_name(word: str) -> str:
    """Return the plain name of a program, such as `python` for `.venv/Scripts/python3.exe`."""
    file_name = re.split(r"[/\\]", word)[-1]
    name = re.sub(r"(?i)\.exe$", "", file_name)
    if _PYTHON.fullmatch(name):
        return "python"
    if re.fullmatch(r"pip[\d.]+", name):
        return "pip"
    if name in ("py.test", "pytest-3"):
        return "pytest"
    return name


def split_options(
    arguments: Sequence[str],
    value_options: Collection[str],
    *,
    mixed: bool = False,
    last: Collection[str] = (),
) -> tuple[Options, Argv]:
    """Split `arguments` into options and positional arguments. `value_options` take a value.

    Option parsing stops after an option in `last`, and also at the first positional argument unless `mixed`.
    """
    options: Options = {}
    positionals: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            break
        if argument.startswith("-") and argument != "-":
            options |= _read_option(argument, remaining, value_options)
            if any(name in options for name in last):
                break
        else:
            positionals.append(argument)
            if not mixed:
                break
    return options, (*positionals, *remaining)


def _read_option(argument: str, remaining: Iterator[str], value_options: Collection[str]) -> Options:
    """Parse `argument`, a long option or a cluster of short options.

    A separate value comes from `remaining`.
    """
    if argument.startswith("--"):
        name, equals, value = argument.partition("=")
        if name in value_options and not equals:
            value = next(remaining, "")
        return {name: value}
    options = {}
    for end, letter in enumerate(argument[1:], start=2):
        name = f"-{letter}"
        if name in value_options:
            options[name] = argument[end:] or next(remaining, "")
            break
        options[name] = ""
    return options


def split_python_options(arguments: Sequence[str]) -> tuple[Options, Argv]:
    """Return the interpreter's own options, and the arguments after them."""
    return split_options(arguments, _PYTHON_OPTIONS, last=("-m", "-c"))


def strip_python_module(argv: Argv) -> Argv:
    """Return `pip ...` for `python -m pip ...`. For other commands, only normalize the program's name."""
    if not argv:
        return argv
    program = get_program_name(argv[0])
    if program == "python":
        options, remaining = split_python_options(argv[1:])
        if "-m" in options:
            return (options["-m"], *remaining)
    return (program, *argv[1:])


def unwrap_launchers(argv: Argv) -> tuple[tuple[str, ...], Argv]:
    """Return the names of the launchers in front of a command, outermost first, and that command."""
    launchers = []
    while found := _split_launcher(strip_python_module(argv)):
        launcher, arguments = found
        launchers.append(launcher)
        argv = _get_launched_command(launcher, arguments)
    return tuple(launchers), argv


def _split_launcher(argv: Argv) -> tuple[str, Argv] | None:
    for word_count in (3, 2, 1):
        name = " ".join(argv[:word_count])
        if name in _LAUNCHERS and len(argv) > word_count:
            return name, argv[word_count:]
    return None


def _get_launched_command(launcher: str, arguments: Argv) -> Argv:
    """Return the command that a launcher starts when it is given these arguments."""
    options, argv = split_options(arguments, _LAUNCHERS[launcher])
    match launcher:
        case "env" | "sudo":
            return tuple(dropwhile(lambda word: re.match(r"\w+=", word), argv))
        case "timeout":
            return argv[1:]  # argv[0] is the duration.
        case "uv run" if "-m" in options or "--module" in options:
            return ("python", "-m", *argv)
        case "uv run" if argv and argv[0].endswith(".py"):
            return ("python", *argv)
        case "uvx" | "uv tool run" | "pipx run" if argv:
            without_version = re.split(r"[@=<>\[]", argv[0])[0]
            return (without_version, *argv[1:])
    return argv
