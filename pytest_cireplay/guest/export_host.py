"""Adapts an exported cell to the machine that runs it: its directories, variables, indexes and Pythons."""

from __future__ import annotations

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
from fnmatch import fnmatchcase
from glob import glob
from pathlib import Path
from typing import Any

from .installer_config import InstallerConfig, write_installer_config

# The user's variables that the steps get, as globs.
_PASSED_VARIABLES = """
    USER LOGNAME TERM SDKROOT DEVELOPER_DIR CARGO_HOME RUSTUP_HOME MAX_JOBS *_PROXY *_proxy NETRC SSL_CERT_*
    *_CA_BUNDLE GIT_SSL_CAINFO UV_*INDEX* UV_FIND_LINKS UV_HTTP_* UV_OFFLINE UV_PYTHON_DOWNLOADS UV_CACHE_DIR
    PIP_CACHE_DIR *_VISIBLE_DEVICES ZE_AFFINITY_MASK CUDA_HOME CUDA_PATH ROCM_HOME ROCM_PATH
"""
_GITHUB_TOKEN = re.compile(r"(?:GH|GITHUB)_.*TOKEN")
_PATCH_RELEASE = re.compile(r"(/opt/hostedtoolcache/Python/3\.\d+)\.[0-9a-z]+/")
_RUNNER_DIRECTORY = re.compile(r"(?<![\w.-])(?:/home/runner|/Users/runner|/__w|/opt/hostedtoolcache)")
_PYPI = "https://pypi.org/simple"
_PRINT_IF_VERSION = """\
import sys, sysconfig
name = sys.implementation.name.replace("cpython", "python")
suffix = "t" * bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
if sys.argv[1] in [name + ".".join(map(str, sys.version_info[:n])) + suffix for n in (1, 2, 3)]:
    print(sys.executable)
"""


class Host:
    """The machine that runs an export.

    `work` is the directory of the export's files. `root` is the prefix of the runner's paths, which is empty
    in an image.
    """

    def __init__(self, work: Path, root: str) -> None:
        self.work = work
        self.root = root
        self.control = work / "control"
        self._pip_config = _parse_pip_config((work / "pip-config").read_text(encoding="utf-8"))

    def localize(self, text: str) -> str:
        """Return `text` with the runner's directories under `root`, and the user's index in place of PyPI."""
        text = _PATCH_RELEASE.sub(r"\1/", text)
        text = _RUNNER_DIRECTORY.sub(lambda directory: self.root + directory[0], text)
        text = text.replace("/cireplay/control/", f"{self.control}/")
        return text.replace(_PYPI, self._pip_config.get("index-url", _PYPI))

    def get_variables(self, pass_env: list[str]) -> dict[str, str]:
        """Return the base environment of every step. In an image, it inherits all but GitHub's tokens."""
        globs = [*pass_env, *_PASSED_VARIABLES.split()] if self.root else ["*"]
        variables = {}
        if (Path.home() / ".netrc").is_file():
            variables["NETRC"] = str(Path.home() / ".netrc")
        if "cert" in self._pip_config:
            variables["SSL_CERT_FILE"] = self._pip_config["cert"]
        for name, value in os.environ.items():
            if any(fnmatchcase(name, pattern) for pattern in globs) and not _GITHUB_TOKEN.fullmatch(name):
                variables[name] = value
        # These override /etc/pip.conf. On Linux, the other options stay in pip.conf, where retries vary them.
        keys = ["index-url", "no-index", "trusted-host", "cert", "client-cert", "proxy"]
        if sys.platform != "linux":
            keys += ["extra-index-url", "find-links"]
        for key in self._pip_config.keys() & keys:
            variables["PIP_" + key.upper().replace("-", "_")] = self._pip_config[key]
        return {
            **variables,
            "HOME": f"{self.root}/home/runner",
            "PATH": self._get_system_path(),
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "TMPDIR": f"{self.work}/tmp",
            "XDG_CONFIG_HOME": f"{self.root}/home/runner/.config",
            "XDG_CONFIG_DIRS": f"{self.control}/xdg",
            "RUNNER_TRACKING_ID": str(self.work),
            "CIREPLAY_UV": f"{self.work}/uv",
            "CIREPLAY_INSIDE": f"{self.control}/inside",
            "CIREPLAY_EXCHANGE": f"{self.work}/exchange",
            "CIREPLAY_ISOLATION": "unconfined" if self.root else "container",
        }

    def prepare(self, settings: dict[str, Any]) -> None:
        """Create the home directory, the shims and the installers' configuration. Complete `settings`."""
        config_home = Path(self.root + "/home/runner/.config")
        for directory in (config_home, self.work / "tmp", self.work / "exchange"):
            directory.mkdir(parents=True, exist_ok=True)
        if self.root and (Path.home() / ".config/uv").is_dir():
            shutil.copytree(Path.home() / ".config/uv", config_home / "uv")
        self._write_shims()
        config, date = self._build_installer_config(), settings["date"]
        project_files = [Path(settings["project_directory"], name) for name in ("pyproject.toml", "uv.toml")]
        project_has_date = any(
            b"exclude-newer" in file.read_bytes() for file in project_files if file.is_file()
        )
        has_lock = any(Path(settings["checkout"]).rglob("uv.lock"))
        write_installer_config(
            self.control, config, date, has_lock=has_lock, project_has_date=project_has_date
        )
        settings.update(
            links_probe_into_venvs=True,
            root=self.root,
            control=str(self.control),
            exchange=f"{self.work}/exchange",
            uv_front=f"{self.work}/uv-front",
            project_has_date=project_has_date,
            hides_local_files=bool(date) and config.has_local_files,
        )

    def find_python(self, names: list[str]) -> str:
        """Return the path of an interpreter that matches one of `names`. uv provides one if none is found.

        The last of `names` is a minor version, such as python3.12.
        """
        minor = names[-1]
        pyenv = os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv"
        candidates = [os.environ.get("PYTHON") or minor, minor, "python3", "python"]
        for prefix in (f"{pyenv}/versions/*", "/opt/python/*", "/opt/conda"):
            candidates += sorted(glob(f"{prefix}/bin/{minor}"))
        for name in names:
            for candidate in filter(shutil.which, candidates):
                executable = get_executable(candidate, name)
                if executable:
                    return executable
        for name in names:
            command = [
                f"{self.work}/uv-real",
                "venv",
                "-q",
                "--no-project",
                "--allow-existing",
                "--python",
                name,
            ]
            if subprocess.call([*command, str(self.work / name)]) == 0:
                return f"{self.work / name}/bin/python"
        raise SystemExit(f"No {minor} here, and uv could not fetch one. Set PYTHON to one.")

    def _get_system_path(self) -> str:
        """Return PATH without the user's own environments, which could give a step a tool that CI lacked."""
        directories = os.environ["PATH"].split(":")
        if self.root:
            directories = list(filter(_is_system_directory, directories))
        return ":".join([f"{self.root}/home/runner/.local/bin", f"{self.control}/bin", *directories])

    def _write_shims(self) -> None:
        shims = self.control / "bin"
        _write_shim(self.work / "uv-front", f"{self.control}/inside/uv-front.sh", sys.executable)
        _write_shim(self.work / "uv", f"{self.work}/uv-front", f"{self.work}/uv-real")
        system_uv = shutil.which("uv", path=self._get_system_path())
        if system_uv:
            _write_shim(shims / "uv", f"{self.work}/uv-front", system_uv)
        if self.root:
            for name in ("apt", "apt-get"):
                _write_shim(shims / name, "sh", "-c", 'echo "Differs from CI: not run: $0 $*" >&2', name)
        elif shutil.which("sudo") and os.environ.get("USER") == "runner":
            (shims / "sudo").unlink()  # Only the runner's user in an image gets the real sudo.
        for name in ("micromamba", "pixi"):
            program = shutil.which(name)
            if program:
                (self.control / "inside" / name).symlink_to(program)

    def _build_installer_config(self) -> InstallerConfig:
        def get_list(key: str) -> list[str]:
            items = self._pip_config.get(key, "").split()
            return [item for item in items if not item.startswith("/") or os.path.exists(item)]

        user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        return InstallerConfig(
            index_url=self._pip_config.get("index-url"),
            extra_indexes=get_list("extra-index-url"),
            find_links=get_list("find-links"),
            no_index=self._pip_config.get("no-index") in ("1", "true", "yes", "on"),
            insecure_hosts=get_list("trusted-host"),
            certificate=self._pip_config.get("cert"),
            cache_directory=str(user_cache if self.root else self.work / "cache"),
            index_strategy="unsafe-best-match" if get_list("extra-index-url") else None,
        )


def get_executable(python: str, name: str) -> str:
    """Return the path of the interpreter `python` if it matches `name`, such as python3.12, else ""."""
    process = subprocess.run([python, "-I", "-c", _PRINT_IF_VERSION, name], capture_output=True, text=True)
    return process.stdout.strip()


def _parse_pip_config(output: str) -> dict[str, str]:
    """Return the values in the output of `pip config list` that `pip install` uses, by option name."""
    values = {}
    for section in ("global", "install", ":env:"):
        for key, value in re.findall(rf"^{section}\.([\w-]+)=(.*)", output, re.MULTILINE):
            values[key] = " ".join(ast.literal_eval(value).split())
    return {key: value for key, value in values.items() if value}


def _is_system_directory(directory: str) -> bool:
    if directory.endswith("/.cargo/bin"):
        return True
    if (
        not directory.startswith("/")
        or directory.startswith(f"{Path.home()}/")
        or directory.endswith("/shims")
    ):
        return False
    return not any(os.path.exists(f"{directory}/../{name}") for name in ("pyvenv.cfg", "conda-meta"))


def _write_shim(path: Path, *command: str) -> None:
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n', encoding="utf-8")
    path.chmod(0o755)
