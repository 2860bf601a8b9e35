"""Provides `sudo` in a sandbox, where only one user id is mapped.

Usage: privileges.py sudo [OPTION]... [NAME=VALUE]... COMMAND...
       privileges.py with-mounts|may-mount COMMAND...

`sudo` runs COMMAND in a nested user namespace, in which the runner's files belong to root. That gives it no
more access to the host than the runner has.

Each step has its own mount namespace, so `sudo mount` is recorded, and `with-mounts` repeats it for a later
step. `may-mount` also lets that step call `sudo mount`. The sandbox's own mounts are locked in both.
"""

from __future__ import annotations

import ctypes
import getopt
import glob
import json
import os
import pwd
import signal
import subprocess
import sys
from fnmatch import fnmatchcase

assert sys.platform == "linux"

sys.path.insert(0, os.path.dirname(__file__))
ownership = __import__("ownership")
del sys.path[0]

MOUNT_RECORD = "/var/tmp/.cireplay-mounts"
_SECURE_PATH = "/cireplay/control/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# The cell reaches its indexes only with the proxy and certificate variables.
_NETWORK_VARIABLES = ("*_proxy", "*_PROXY", "*SSL_C*", "*_CA_BUNDLE")
_PRESERVED_VARIABLES = ("CIREPLAY_*", "LANG", "LC_*", "TERM", "DISPLAY", *_NETWORK_VARIABLES)
_LONG_OPTIONS = "user= group= preserve-env set-home non-interactive stdin shell login background validate"

# From <linux/sched.h>, <linux/prctl.h>, <linux/seccomp.h> and <linux/capability.h>.
CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 22, 2
PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, PR_CAP_AMBIENT_CLEAR_ALL = 47, 2, 4
CAPABILITY_VERSION, CAP_SYS_ADMIN = 0x20080522, 21


def run_sudo(arguments: list[str]) -> None:
    """Run a `sudo` command line, and exit with its exit code."""
    preserved, options, command = _parse_sudo_arguments(arguments)
    if not command:
        return
    name = options.get("-u") or options.get("--user") or "root"
    try:
        user = pwd.getpwuid(int(name[1:])) if name.startswith("#") else pwd.getpwnam(name)
    except (KeyError, ValueError):
        sys.exit(f"sudo: unknown user {name}")
    if os.path.basename(command[0]) in ("mount", "umount"):
        sys.exit(_run_and_record_mount(command))
    if os.path.basename(command[0]) == "chown":
        command = _translate_chown(command)
    if options.keys() & {"-s", "--shell", "-i", "--login"}:
        command = ["bash", "-c", " ".join(command)]
    variables = _get_sudo_variables(user, ["*"] if options.keys() & {"-E", "--preserve-env"} else preserved)
    if options.keys() & {"-b", "--background"} and os.fork():
        return
    if (user.pw_uid, user.pw_gid) != (os.getuid(), os.getgid()):
        _enter_user_namespace(user.pw_uid, user.pw_gid)
    program = ownership.build_ownership_filter()
    buffer = ctypes.create_string_buffer(program)
    header = (ctypes.c_ulong * 2)(len(program) // ownership.INSTRUCTION.size, ctypes.addressof(buffer))
    _call_libc("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, header, 0, 0)
    _execute(["/usr/bin/env", *command], variables)


def run_with_mounts(command: list[str], *, may_mount: bool) -> None:
    """Repeat the recorded mounts in a new mount namespace, and execute `command` there."""
    _enter_user_namespace(os.getuid(), os.getgid(), CLONE_NEWNS)
    # Effective, permitted and inheritable sets of the first 32 capabilities, and then of the others.
    capabilities = (ctypes.c_uint32 * 6)(*[1 << CAP_SYS_ADMIN] * 3)
    _call_libc("capset", (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), capabilities)
    _call_libc("prctl", PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_SYS_ADMIN, 0, 0)
    if os.path.exists(MOUNT_RECORD):
        with open(MOUNT_RECORD) as record:
            for directory, argv in map(json.loads, record):
                subprocess.run(["/usr/bin/env", "-C", directory, *argv], stdin=subprocess.DEVNULL)
    if not may_mount:
        _call_libc("prctl", PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
    os.chdir(os.getcwd())  # A mount may cover the working directory.
    _execute(command, _read_initial_variables())


def _parse_sudo_arguments(arguments: list[str]) -> tuple[list[str], dict[str, str], list[str]]:
    """Return the names in `--preserve-env=`, the other options, and the command."""
    preserved = []
    for argument in arguments:
        if argument.startswith("--preserve-env="):  # getopt has no optional values before Python 3.14.
            preserved += argument.partition("=")[2].split(",")
    remaining = [argument for argument in arguments if not argument.startswith("--preserve-env=")]
    try:
        options, command = getopt.getopt(remaining, "u:g:p:EHnSsibvkK", _LONG_OPTIONS.split())
    except getopt.GetoptError as error:
        sys.exit(f"sudo: {error}")
    if not command and {"-s", "--shell", "-i", "--login"} & dict(options).keys():
        command = ["bash"]
    return preserved, dict(options), command


def _get_sudo_variables(user: pwd.struct_passwd, preserved: list[str]) -> dict[str, str]:
    """Return the environment as sudo resets it, or unchanged if the cell uses the host's system."""
    variables = _read_initial_variables()
    if not os.path.exists("/etc/sudoers.d/runner"):
        return variables
    patterns = [*_PRESERVED_VARIABLES, *preserved]
    identity = {"SUDO_USER": variables.get("USER", ""), "USER": user.pw_name, "LOGNAME": user.pw_name}
    # The cell's `system` Python takes the role of the runner's /usr/bin/python3.
    directories = [*glob.glob("/opt/hostedtoolcache/Python/*/system/bin"), _SECURE_PATH]
    return {
        "HOME": user.pw_dir,
        "DEBIAN_FRONTEND": "noninteractive",
        **{name: value for name, value in variables.items() if any(fnmatchcase(name, p) for p in patterns)},
        **identity,
        "PATH": ":".join(directories),
    }


def _read_initial_variables() -> dict[str, str]:
    """Return the environment that this process started with. Python adds LC_CTYPE to `os.environ`."""
    with open("/proc/self/environ", "rb") as file:
        entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    return {name: value for name, _, value in entries if name}


def _translate_chown(command: list[str]) -> list[str]:
    """Return `chmod u+w` in place of a `chown` to a user other than root. Modes represent ownership here."""
    flags = [argument for argument in command[1:] if argument.startswith("-")]
    owner, *paths = [argument for argument in command[1:] if argument not in flags] or [""]
    if owner.partition(":")[0] in ("", "0", "root"):
        return command
    is_recursive = any(flag == "--recursive" or "R" in flag for flag in flags)
    return ["chmod", *(["-R"] if is_recursive else []), "u+w", "--", *paths]


def _run_and_record_mount(command: list[str]) -> int:
    """Run `mount` or `umount` with the step's own capability, so that the step sees the result."""
    has_operands = any(not argument.startswith("-") for argument in command[1:])
    if has_operands and os.path.basename(command[0]) == "mount":
        command = [*command, "-o", "nosuid,nodev"]  # These flags are locked, so a remount must repeat them.
    exit_code = subprocess.call(["/usr/bin/env", *command])
    if exit_code == 0 and has_operands:
        with open(MOUNT_RECORD, "a") as record:
            print(json.dumps([os.getcwd(), command]), file=record)
    return exit_code


def _enter_user_namespace(user_id: int, group_id: int, flags: int = 0) -> None:
    """Enter a new user namespace, in which the current user and group have the given ids."""
    files = {
        "setgroups": "deny",
        "uid_map": f"{user_id} {os.getuid()} 1",
        "gid_map": f"{group_id} {os.getgid()} 1",
    }
    _call_libc("unshare", CLONE_NEWUSER | flags)
    for name, text in files.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _call_libc(function: str, *arguments: object) -> None:
    values = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*values):
        sys.exit(f"sudo: {function} failed in the sandbox: {os.strerror(ctypes.get_errno())}")


def _execute(command: list[str], variables: dict[str, str]) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the command would too.
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], command, variables)


if __name__ == "__main__":
    if sys.argv[1] == "sudo":
        run_sudo(sys.argv[2:])
    else:
        run_with_mounts(sys.argv[2:], may_mount=sys.argv[1] == "may-mount")
