"""Downloads manifests and layers with crane, the registry client of go-containerregistry."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path

from pytest_cireplay.errors import CellError, ImageNotFound, ImageUnavailable, RegistryUnreachable
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.images.manifest import ImageConfig, Manifest, parse_config, parse_manifest
from pytest_cireplay.run.images.reference import parse_reference
from pytest_cireplay.run.process import CommandResult, Deadline, Watcher
from pytest_cireplay.run.tools import programs
from pytest_cireplay.store.layout import CacheDirectory
from pytest_cireplay.text import to_one_line

CONNECT_TIMEOUT_SECONDS = 4.0
READ_TIMEOUT_SECONDS = 60.0

_GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# Lines of `crane --verbose`. A request that fails without a response is logged with no status.
_REQUEST_LINE = re.compile(r"[\d/]+ [\d:]+ --> ")
_RESPONSE_LINE = re.compile(r"[\d/]+ [\d:]+ <-- (\d{3}) ")
_FAILURE_LINE = re.compile(r"[\d/]+ [\d:]+ <-- (.+?) [A-Z]+ https?://")


class Crane:
    """A client for one repository. It writes only to `work_directory`."""

    def __init__(self, name: str, arch: str, work_directory: Path, context: Context, cell: str) -> None:
        self._name = name
        self._reference = parse_reference(name)
        self._platform = f"linux/{_GO_ARCHITECTURES.get(arch, arch)}"
        self._work_directory = work_directory
        self._stdout_path = work_directory / "stdout"
        self._context = context
        self._executable = _find_crane(context, cell)
        self._env = _build_environment(context)

    def fetch_manifest(self) -> Manifest:
        """Return the platform's manifest. Raises ImageUnavailable or one of its subclasses."""
        auth_files = _find_podman_auth_files()
        while True:
            deadline = _ResponseDeadline(self._context)
            result = self._run(["manifest", "--verbose", "--", self._name], deadline, deadline.observe_line)
            if result.code == 0:
                return parse_manifest(self._stdout_path.read_bytes())
            is_denied = deadline.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            if not is_denied or (auth_file := next(auth_files, None)) is None:
                raise self._build_manifest_error(result, deadline)
            self._use_auth_file(auth_file)

    def fetch_config(self, manifest: Manifest) -> ImageConfig:
        """Return the configuration of the image with `manifest`. Raises ImageUnavailable."""
        name = f"{self._reference.repository}@{manifest.digest}"
        result = self._run(["config", "--", name], self._context.create_deadline(READ_TIMEOUT_SECONDS))
        if result.code:
            raise ImageUnavailable(
                f"the image's configuration could not be downloaded: {_get_reason(result)}"
            )
        return parse_config(self._stdout_path.read_bytes())

    def download_layers(self, manifest: Manifest, report_size: Callable[[int], None]) -> list[Path]:
        """Return the layers' archives, lowest first, with verified digests. Raises ImageUnavailable.

        `report_size` is called periodically with the number of bytes received.
        """
        layout_directory = self._work_directory / "layout"
        blob_directory = layout_directory / "blobs" / "sha256"
        name = f"{self._reference.repository}@{manifest.digest}"
        deadline = _DownloadDeadline(self._context, blob_directory, report_size)
        result = self._run(["pull", "--format=oci", "--", name, str(layout_directory)], deadline)
        if result.code:
            raise ImageUnavailable(f"the image's layers could not be downloaded: {_get_reason(result)}")
        return [blob_directory / digest.removeprefix("sha256:") for digest in manifest.layer_digests]

    def _run(self, arguments: list[str], deadline: Deadline, watcher: Watcher | None = None) -> CommandResult:
        # ProcessRunner.run merges stdout with stderr, and a manifest's digest needs its exact bytes.
        redirect = ["/bin/sh", "-c", 'exec "$@" > "$0"', str(self._stdout_path)]
        argv = [*redirect, self._executable, f"--platform={self._platform}", *arguments]
        return self._context.processes.run(
            argv, env=self._env, cwd=str(self._work_directory), deadline=deadline, watcher=watcher
        )

    def _use_auth_file(self, auth_file: Path) -> None:
        """Authenticate with `auth_file`. crane ignores Podman's files if Docker's configuration exists."""
        config_path = self._work_directory / "config.json"
        config_path.unlink(missing_ok=True)
        config_path.symlink_to(auth_file.absolute())
        self._env["DOCKER_CONFIG"] = str(self._work_directory)

    def _build_manifest_error(self, result: CommandResult, deadline: _ResponseDeadline) -> ImageUnavailable:
        registry, reason = self._reference.registry, _get_reason(result)
        if deadline.has_request and (deadline.status is None or result.timed_out):
            return RegistryUnreachable(
                f"the registry {registry} is unreachable: {deadline.failure or reason}"
            )
        if "no child with platform" in reason:
            return ImageNotFound(f"{self._name} has no image for {self._platform}")
        if deadline.status == HTTPStatus.NOT_FOUND:
            return ImageNotFound(f"the registry has no image {self._name}")
        if deadline.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            advice = f"if it is private, run `docker login {registry}` or `podman login {registry}`"
            return ImageUnavailable(f"the registry denied access to {self._name}; {advice}")
        return ImageUnavailable(reason)


class _ResponseDeadline(Deadline):
    """Applies the connect timeout from crane's first request to the first response.

    The longer read timeout applies before and after, so a slow credential helper is no network failure.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context.stop, READ_TIMEOUT_SECONDS)
        self.has_request = False
        self.status: int | None = None  # of the response to the last request
        # The first error since the last response. crane may still be retrying the request.
        self.failure: str | None = None

    def observe_line(self, line: str) -> bool:
        """Update the timeout from one line of crane's log. This is a Watcher that never stops crane."""
        if match := _RESPONSE_LINE.match(line):
            self.status, self.failure = int(match[1]), None
            self.seconds = READ_TIMEOUT_SECONDS
            self.restart()
        elif match := _FAILURE_LINE.match(line):
            self.failure = self.failure or to_one_line(match[1])
        elif _REQUEST_LINE.match(line):
            self.status = None  # The token server may be unreachable although the registry responded.
            if not self.has_request:
                self.has_request = True
                self.seconds = CONNECT_TIMEOUT_SECONDS
                self.restart()
        return True


class _DownloadDeadline(Deadline):
    """Expires when `directory` stops growing for the read timeout. Each poll also reports its size."""

    def __init__(self, context: Context, directory: Path, report_size: Callable[[int], None]) -> None:
        super().__init__(context.stop, READ_TIMEOUT_SECONDS)
        self._directory = directory
        self._report_size = report_size
        self._size = 0

    @property
    def passed(self) -> bool:
        with contextlib.suppress(FileNotFoundError):  # crane renames each blob when it is complete.
            size = sum(path.stat().st_size for path in self._directory.iterdir())
            if size != self._size:
                self._size = size
                self._report_size(size)
                self.restart()
        return super().passed


def _find_crane(context: Context, cell: str) -> str:
    if executable := shutil.which("crane"):
        return str(Path(executable).absolute())
    try:
        return str(
            context.cache / CacheDirectory.TOOLS / programs.get_conda_program("crane", context, cell, None)
        )
    except CellError as error:
        reason = f"crane is not on PATH and could not be fetched ({to_one_line(str(error))})"
        raise RegistryUnreachable(reason) from error


def _build_environment(context: Context) -> dict[str, str]:
    """Return crane's environment. It has all the user's variables, which credential helpers may need."""
    env = {**os.environ, **context.indexes.variables}
    if proxy := env.get("ALL_PROXY") or env.get("all_proxy"):  # Go does not read ALL_PROXY.
        env.setdefault("https_proxy", proxy)
    if context.indexes.certificate:
        env["SSL_CERT_FILE"] = str(Path(context.indexes.certificate).absolute())
    return env


def _find_podman_auth_files() -> Iterator[Path]:
    """Yield the existing files in which `podman login` stores credentials, in order of precedence."""
    config_home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    runtime_directory = os.environ.get("XDG_RUNTIME_DIR")
    candidates = (
        os.environ.get("REGISTRY_AUTH_FILE"),
        runtime_directory and f"{runtime_directory}/containers/auth.json",
        f"{config_home}/containers/auth.json",
    )
    return (Path(name) for name in candidates if name and os.access(name, os.R_OK))


def _get_reason(result: CommandResult) -> str:
    """Return crane's error message, without its log of HTTP headers."""
    if result.timed_out:
        return "the request timed out"
    messages = re.findall(r"^Error: (?:fetching \w+ \S+: )?(.*)", result.output, re.MULTILINE)
    return to_one_line(messages[-1]) if messages else f"crane exited with code {result.code}"
