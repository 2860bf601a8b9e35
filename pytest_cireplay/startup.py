"""Takes control of our commands at interpreter startup, before pytest or tox reads the working tree.

`pytest_cireplay.start` makes every Python process of the environment import this module, so it loads nothing
else unless the command is ours.
"""

import os
import sys
lazy import subprocess

lazy from pytest_cireplay import isolation

_TOX_VARIABLES = ("TOX_CI_REPLAY", "TOXCI_REPLAY")
_TOX_OPTIONS = ("--ci-repl", "--ci-repla", "--ci-replay")  # tox accepts unambiguous abbreviations.


def intercept_command() -> None:
    """If this process is one of our commands, run it with the working tree excluded from `sys.path`."""
    if tree_root := sys._xoptions.get("cireplay"):  # isolation.get_python_command() started this process.
        isolation.isolate_process(str(tree_root))
        return
    if sys.argv[0] in ("", "-", "-c") or len(sys.argv) >= len(sys.orig_argv):
        return
    interpreter_options, program = _split_command_line()
    if program == "cireplay":  # A console script does not put the current directory on sys.path.
        isolation.isolate_process(isolation.find_tree_root())
    elif module := _get_main_module(program, sys.argv[1:]):
        _replace_process([*isolation.get_python_command(), *interpreter_options, "-m", module, *sys.argv[1:]])


def _split_command_line() -> tuple[list[str], str]:
    """Return the interpreter's own options, and the name of the module or script that it will run."""
    *options, program = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if sys.argv[0] != "-m":
        program = os.path.basename(program).removesuffix(".exe")
    elif program.startswith("-"):  # as in `python -Bmpytest`
        flags, _, program = program.partition("m")
        options.append(flags)
    else:
        options[-1] = options[-1].removesuffix("m")
    return [option for option in options if option not in ("-", "--")], program.removesuffix(".__main__")


def _get_main_module(program: str, arguments: list[str]) -> str | None:
    """Return the module to run in place of `program`, or None if the command is not a replay."""
    if program == "pytest_cireplay":
        return program
    if "--" in arguments:
        arguments = arguments[: arguments.index("--")]
    options = {argument.partition("=")[0] for argument in arguments}
    if program in ("pytest", "py.test"):
        in_environment = "--ci-replay" in os.environ.get("PYTEST_ADDOPTS", "")
        if in_environment or options.intersection(("--ci-replay", "--ci-why")):
            return "pytest_cireplay.plugin"
    if program == "tox" and (options.intersection(_TOX_OPTIONS) or any(map(os.environ.get, _TOX_VARIABLES))):
        return "pytest_cireplay.toxplugin"
    return None


def _replace_process(argv: list[str]) -> None:
    """Run `argv` and never return: after an exception, `site` would continue with the original command."""
    exit_code = 4
    try:
        if sys.platform != "win32":
            os.execv(argv[0], argv)
        isolation.isolate_process(isolation.find_tree_root())
        with subprocess.Popen(argv) as process:  # On Windows, execv does not wait for the new process.
            while process.returncode is None:
                try:
                    exit_code = process.wait()
                except KeyboardInterrupt:
                    continue  # The child process receives Ctrl-C too.
    except OSError as error:
        print(f"cireplay: error: cannot restart {argv[0]}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(exit_code)
