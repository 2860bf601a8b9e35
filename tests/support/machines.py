"""Simulates other machines: a fake `nvidia-smi`, and real workers on loopback."""

import functools
import getpass
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_cireplay.store.layout import VERSION_DIRECTORY
from support.driver import build_driver
from support.waiting import find_free_port, wait_until

QUERY = "--query-gpu=index,name,driver_version,compute_cap,memory.total --format=csv,noheader"
H100 = "NVIDIA H100 80GB HBM3, 580.178.04, 9.0, 81559 MiB"
CUDA = {"gpu_arch_type": "cuda", "gpu_arch_version": "12.8", "runner": "linux.g5.4xlarge.nvidia.gpu"}
XDIST = ("-p", "xdist.plugin")

posix_only = pytest.mark.skipif(sys.platform != "linux", reason="needs sh, and cells for Linux")


def create_fake_nvidia_smi(directory, *cards, otherwise="exit 2"):
    """The variables of a machine with these cards. Its GPUs' locks are its own."""
    rows = "\n".join(f"{index}, {card}" for index, card in enumerate(cards))
    directory.mkdir(parents=True, exist_ok=True)
    answer = f"'{QUERY}') echo '{rows}';;" if cards else ""
    (directory / "nvidia-smi").write_text(f'#!/bin/sh\ncase "$*" in {answer}\n*) {otherwise};;\nesac\n')
    (directory / "nvidia-smi").chmod(0o755)
    variables = {"PATH": f"{directory}{os.pathsep}{os.environ['PATH']}", "TMPDIR": str(directory)}
    if not (directory / "driver").exists():
        build_driver(directory / "driver")
    return variables | {"LD_LIBRARY_PATH": str(directory / "driver")}


def simulate_missing_sandbox(directory):
    """The variables of a machine that forbids user namespaces and has no Docker engine."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "unshare").write_text("#!/bin/sh\necho 'unshare: Operation not permitted' >&2\nexit 1\n")
    (directory / "unshare").chmod(0o755)
    return {
        "PATH": f"{directory}{os.pathsep}{os.environ['PATH']}",
        "DOCKER_HOST": f"unix://{directory}/absent",
    }


def remove_checkpoints(client, cache):
    """Remove the images that replays with that cache have made, each before the one that it was made from."""
    while images := client.images(quiet=True, filters={"label": f"pytest-cireplay={cache}"}):
        for image in images:
            client.remove_image(image, force=True, noprune=True)


class Machines:
    """Each has its own cache and, where the kernel lets us, an empty directory in the project's place."""

    def __init__(self, project, directory):
        self.project = project
        self.directory = directory
        self.servers = {}

    def cache(self, name):
        return self.directory / name / "cache" / VERSION_DIRECTORY

    def python(self, name, **env):
        """A program that starts that machine's Python."""
        home = self.directory / name
        home.mkdir(parents=True, exist_ok=True)
        kept = {key: value for key, value in self.project.env.items() if "TOKEN" not in key}
        variables = kept | {"CIREPLAY_CACHE_DIR": str(self.cache(name).parent), **env}
        argv = ["env", "-i", *(f"{key}={value}" for key, value in variables.items()), sys.executable]
        if _can_mount_tmpfs():
            hide = f'mount -t tmpfs none {shlex.quote(str(self.project.root))} && exec "$@"'
            argv = ["unshare", "-rm", "sh", "-c", hide, "sh", *argv]
        (home / "python").write_text(
            f'#!/bin/sh\ncd {shlex.quote(str(home))}\nexec {shlex.join(argv)} "$@"\n'
        )
        (home / "python").chmod(0o755)
        return home / "python"

    def socket(self, name, **env):
        port, log = find_free_port(), self.directory / f"{name}.log"
        argv = [self.python(name, **env), "-u", "-m", "execnet.script.socketserver", f"127.0.0.1:{port}"]
        self._serve(name, argv, log, "Accept loop")
        return f"socket=127.0.0.1:{port}//id={name}"

    def ssh(self, name, **env):
        sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        if sshd is None or shutil.which("ssh") is None:
            pytest.skip("needs OpenSSH's server and client")
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # As root, sshd will not start without it.
        python, port = self.python(name, **env), find_free_port()
        home = python.parent
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True)
        (home / "known").write_text(f"[127.0.0.1]:{port} {(home / 'host.pub').read_text()}")
        (home / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {home}/host\nAuthorizedKeysFile {home}/user.pub\n"
            "StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPidFile none\n"
        )
        (home / "ssh_config").write_text(
            f"Host box\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {home}/user\n"
            f"IdentitiesOnly yes\nUserKnownHostsFile {home}/known\nBatchMode yes\n"
        )
        self._serve(name, [sshd, "-D", "-e", "-f", home / "sshd_config"], home / "log", "Server listening")
        return f"ssh=box//ssh_config={home}/ssh_config//python={python}//id={name}"

    def close(self):
        for server in self.servers.values():
            server.kill()
            server.wait()

    def _serve(self, name, argv, log, ready):
        with log.open("w") as output:
            server = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        self.servers[name] = server
        wait_until(lambda: ready in log.read_text() or server.poll() is not None, "the server")
        assert server.poll() is None, log.read_text()


@functools.cache
def _can_mount_tmpfs():
    trial = ["unshare", "-rm", "mount", "-t", "tmpfs", "none", Path(__file__).parent]
    return bool(shutil.which("unshare")) and subprocess.run(trial, capture_output=True).returncode == 0
