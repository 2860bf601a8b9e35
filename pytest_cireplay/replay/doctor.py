"""Checks the parts of this machine that replays depend on."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

import requests

from pytest_cireplay import machine
from pytest_cireplay.errors import CellError, CIReplayError
from pytest_cireplay.guest import gpu_check
from pytest_cireplay.machine import engine, gpus, nvidia
from pytest_cireplay.machine.sandbox import find_sandbox_problem
from pytest_cireplay.model.ci import Accelerator
from pytest_cireplay.model.machine import Problem
from pytest_cireplay.sources.github.server import PUBLIC, Server, find_server
from pytest_cireplay.store.layout import get_cache_root
from pytest_cireplay.text import to_one_line

if sys.platform == "linux":
    lazy from pytest_cireplay.run.sandbox.overlay_support import try_overlay

GITHUB_TIMEOUT_SECONDS = 3.0
MINIMUM_FREE_BYTES = 5 * 10**9

_ENGINE_TIMEOUT_SECONDS = 10
_DRIVER_TIMEOUT_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class Check:
    """The result of checking one part."""

    name: str
    ok: bool
    detail: str
    fix: str | None = None  # a shell command
    note: str | None = None  # continues the sentence "run `fix`, ..."


def run_checks() -> list[Check]:
    """Return the result of each check."""
    functions = {
        "sandbox": _check_sandbox,
        "engine": _check_engine,
        "gpu": _check_gpus,
        "github": _check_github,
        "disk": _check_disk,
    }
    checks = []
    for name, function in functions.items():
        match function():
            case Problem(reason=reason, fix=fix, note=note):
                checks.append(Check(name=name, ok=False, detail=reason, fix=fix, note=note))
            case detail:
                checks.append(Check(name=name, ok=True, detail=detail))
    return checks


def _check_sandbox() -> str | Problem:
    if problem := find_sandbox_problem():
        return problem
    detail = "user, mount, process and network namespaces are available"
    if sys.platform == "linux":
        with suppress(OSError):  # The disk check reports a cache that is not writable.
            if not try_overlay(_find_existing_cache_parent()):
                detail += "; overlays are not (they need Linux 5.11 and a local cache), so edits rebuild more"
    return detail


def _check_engine() -> str | Problem:
    try:
        info = machine.find_engine(timeout=_ENGINE_TIMEOUT_SECONDS)
    except engine.EngineUnavailable as error:
        return error.problem
    except CellError as error:
        return Problem(reason=str(error))
    address = engine.get_address()
    if info.os != "linux":
        reason = f"the engine at {address} runs Windows containers"
        return Problem(reason=reason, fix="docker desktop engine use linux")
    runtime = ", with the NVIDIA runtime" if info.nvidia_runtime else ""
    return f"{info.os}/{info.arch} at {address}{runtime}"


def _check_gpus() -> str | Problem:
    devices, problems = gpus.find_gpus()
    for accelerator, reason in problems.items():
        variables = gpus.get_masking_variables(accelerator, os.environ)
        if variables and accelerator in {device.accelerator for device in gpus.find_gpus({})[0]}:
            return Problem(reason=reason, fix=f"unset {' '.join(variables)}")
        is_outdated_module = "version mismatch" in reason  # nvidia-smi's message after a driver upgrade
        return Problem(reason=reason, fix="sudo reboot" if is_outdated_module else None)
    if sys.platform == "linux":
        for accelerator in sorted({device.accelerator for device in devices}):
            if problem := _find_driver_problem(accelerator):
                return problem
    return ", ".join(device.label for device in devices) or "no GPU; cells that need one are skipped"


def _find_driver_problem(accelerator: Accelerator) -> Problem | None:
    """Run the GPU check that precedes a GPU cell's tests, on the host."""
    try:
        result = subprocess.run(
            [sys.executable, "-I", "-S", gpu_check.__file__, accelerator],
            env=nvidia.build_host_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_DRIVER_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Problem(reason=f"the {accelerator} driver did not initialize in {_DRIVER_TIMEOUT_SECONDS} s")
    if result.returncode == 0:
        return None
    reason = (
        to_one_line(result.stdout) or f"the {accelerator} driver check exited with code {result.returncode}"
    )
    if accelerator != "cuda" and "Permission denied" in reason:
        return Problem(reason=reason, fix='sudo usermod -aG render,video "$USER"', note="and log in again")
    return Problem(reason=reason)


def _check_github() -> str | Problem:
    """Check the user's token. Without one, no request is sent."""
    try:
        server = find_server(os.environ.get("GH_HOST") or PUBLIC)
    except CIReplayError as error:
        return Problem(reason=str(error).removesuffix("."))
    login_command = "gh auth login" if server.host == PUBLIC else f"gh auth login --hostname {server.host}"
    if not server.token:
        reason = f"no token was found for {server.host}, so logs cannot be downloaded"
        return Problem(
            reason=reason, fix=login_command, note="or set GH_TOKEN" if server.host == PUBLIC else None
        )
    api_host, token_name = urlsplit(server.api).hostname, f"the token from {server.token_origin}"
    try:
        status = _request_rate_limit(server)
    except OSError as error:  # Its message could contain a proxy's credentials.
        return Problem(reason=f"{api_host} is unreachable ({type(error).__name__})")
    if status == HTTPStatus.UNAUTHORIZED:
        fix = f"unset {server.token_origin}" if server.token_origin in os.environ else login_command
        return Problem(reason=f"{api_host} rejected {token_name}", fix=fix)
    if status not in (HTTPStatus.OK, HTTPStatus.NOT_FOUND):  # GitHub Enterprise may have no rate limit.
        return Problem(reason=f"{api_host} responded with HTTP status {status}")
    return f"{api_host} accepted {token_name}"


def _request_rate_limit(server: Server) -> int:
    """Return the HTTP status of an authenticated request that uses no quota. Raises OSError."""
    status: Future[int] = Future()

    def authenticate(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {server.token}"  # .netrc would override a plain header.
        return request

    def send_request() -> None:
        try:
            url = f"{server.api}/rate_limit"
            response = requests.get(
                url, auth=authenticate, timeout=GITHUB_TIMEOUT_SECONDS, allow_redirects=False
            )
            status.set_result(response.status_code)
        except OSError as error:
            status.set_exception(error)

    threading.Thread(target=send_request, daemon=True).start()  # requests has no timeout for DNS.
    return status.result(GITHUB_TIMEOUT_SECONDS)


def _find_existing_cache_parent() -> Path:
    """Return the cache, or its nearest ancestor if it does not exist yet."""
    return next(path for path in (get_cache_root(), *get_cache_root().parents) if path.exists())


def _check_disk() -> str | Problem:
    cache = get_cache_root()
    directory = _find_existing_cache_parent()
    if not (directory.is_dir() and os.access(directory, os.W_OK | os.X_OK)):
        return Problem(
            reason=f"the cache {cache} is not writable", fix="export CIREPLAY_CACHE_DIR=~/cireplay-cache"
        )
    free_bytes = shutil.disk_usage(directory).free
    detail = f"{free_bytes / 1e9:.1f} GB are free for {cache}"
    if free_bytes < MINIMUM_FREE_BYTES:
        note = "or set CIREPLAY_CACHE_DIR to a directory on another disk"
        return Problem(reason=f"only {detail}", fix="cireplay cache prune --all", note=note)
    return detail
