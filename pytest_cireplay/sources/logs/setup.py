"""Parses the job-level facts in a log: the job's name, runner, actions, containers and checkouts."""

import re
from dataclasses import dataclass, replace

from pytest_cireplay.conventions.runners import normalize_arch
from pytest_cireplay.conventions.services import apply_docker_options
from pytest_cireplay.credentials import MASK
from pytest_cireplay.model.ci import OS, Service, Step
from pytest_cireplay.sources.logs.containers import Container, parse_container
from pytest_cireplay.sources.logs.scanner import INDENT, Follower, Rule

_MAX_ENTRIES = 1000  # the limit for each of actions, checkouts and images
_SYSTEMS: tuple[tuple[str, OS], ...] = (
    (r"(?i:^(?:microsoft )?win)|^\"?[A-Za-z]:[\\/]", "windows"),
    (r"(?i:^mac|^darwin)|^/Users/|^/opt/homebrew/|^/Library/", "macos"),
    (r"(?i:^ubuntu|^linux)|^/home/|^/__w/|^/opt/hostedtoolcache/|^/usr/bin/bash ", "linux"),
)


@dataclass(kw_only=True)
class Checkout:
    """What one actions/checkout step fetched, and where to."""

    repository: str
    directory: str | None = None
    ref: str | None = None
    commit: str | None = None
    parents: tuple[str, ...] = ()


def infer_os(hint: str) -> OS | None:
    """Return the system that an image's name, a platform's name or a runner's path belongs to."""
    for pattern, system in _SYSTEMS:
        if re.search(pattern, hint):
            return system
    return None


class SetupParser:
    """Collects the facts that the runner and actions/checkout print about a job."""

    def __init__(self) -> None:
        self.name: str | None = None
        self.uses: str | None = None
        self.inputs: dict[str, str] = {}
        self.actions: dict[str, str] = {}
        self.os: OS | None = None
        self.arch: str | None = None
        self.runner: str | None = None
        self.runner_image: str | None = None
        self.gpu = False
        self.container: Container | None = None
        self.services: list[Service] = []
        self.digests: dict[str, str] = {}
        self._checkouts: list[Checkout] = []
        self._pending_digest: str | None = None
        self._pending_pull_image: str | None = None  # the image of a pull whose `Status:` line has not come
        self._starts_service = False

    def list_rules(self) -> list[Rule]:
        """Return the line-start patterns and their handlers."""
        return [
            (r"Complete job name: ", self._on_named),
            (r"Uses: \S+\.ya?ml@", self._on_reusable),
            (r"Runner Type: ", self._on_runner),
            (r"Requested labels: ", self._on_runner),
            (
                r"##\[group\](?:Operating System|Runner Image\b(?! P)|Virtual Environment\b(?! P))",
                self._on_image,
            ),
            (r"Download action repository '", self._on_action),
            (r"##\[group\]Download immutable action package '", self._on_action_package),
            (r"##\[group\]Starting \S+ (?:service )?container", self._on_starting),
            (r"##\[command\]\S{0,99}docker\S{0,5} create ", self._on_created),
            (r"(?:##)?\[command\]\S{0,99}docker\S{0,5} (?:--config \S+ )?pull ", self._on_pull),
            (r"\+\+* docker pull ", self._on_pull),
            (r"Digest: sha256:", self._on_pulled_digest),
            (r"Status: (?:Downloaded newer image|Image is up to date) for ", self._on_pulled),
            (r"Syncing repository: ", self._on_syncing),
            (INDENT + r"Working directory is '", self._on_directory),
            (INDENT + r"HEAD is now at ", self._on_head),
            (r"\[command\]\"?(?:\w:\\Program )?\S{0,99}git\S{0,5} log -1 --format=", self._on_commit),
            (r"\[command\]\"?(?:\w:\\Program )?\S{0,99}git\S{0,5} checkout --progress ", self._on_ref),
            (r"/\S*git log -1 --format=", self._on_commit),
            (r"\| NVIDIA-SMI \d", self._on_saw_gpu),
            (r"Is CUDA available: True", self._on_saw_gpu),
        ]

    def record_step(self, step: Step) -> None:
        """Record the image that `step` pulls, and the runner platform that its definition implies."""
        script = step.script or ""
        self._on_pull(script if script.count("docker pull ") == 1 else "")
        location = step.env.get("pythonLocation", "")
        self.os = self.os or infer_os(location) or infer_os(step.shell or "")
        if not self.arch and (arch := re.search(r"[\\/](x64|arm64)(?:-freethreaded)?$", location)):
            self.arch = normalize_arch(arch[1])

    def find_project_checkout(self) -> Checkout | None:
        """Return the checkout of the repository under test, and not of a helper such as test-infra."""
        named = self.inputs.get("repository", "")
        if re.fullmatch(r"[\w.-]+/[\w.-]+", named):
            matching = [each for each in self._checkouts if each.repository.lower() == named.lower()]
            return matching[-1] if matching else Checkout(repository=named)
        return max(filter(_score_checkout, self._checkouts), key=_score_checkout, default=None)

    def _on_named(self, line: str) -> None:
        self.name = self.name or line.partition(": ")[2]

    def _on_reusable(self, line: str) -> None:
        self.uses = self.uses or line.split()[1]

    def _on_runner(self, line: str) -> None:
        self.runner = self.runner or line.partition(": ")[2] or None

    def _on_image(self, _: str) -> Follower:
        def follow(line: str) -> bool:
            key, _, value = line.partition(": ")
            if key in ("Image", "Environment") and value:
                self.runner_image = value
                self.os = infer_os(value) or self.os
                self.arch = "x86_64" if self.os else None
                if "-arm" in value:
                    self.arch = "aarch64"
            elif key == "Version" and self.runner_image and " " not in self.runner_image:
                self.runner_image += f" {value}"
            elif not value:
                self.os = self.os or infer_os(line)
            return not line.startswith("##[")

        return follow

    def _on_action(self, line: str) -> None:
        found = re.search(r"'(\S+)' \(SHA:(\w+)\)", line[:500])
        if found and len(self.actions) < _MAX_ENTRIES:
            self.actions[found[1]] = found[2]

    def _on_action_package(self, header: str) -> Follower:
        def follow(line: str) -> bool:
            if line.startswith("Source commit SHA: ") and len(self.actions) < _MAX_ENTRIES:
                self.actions[header.split("'")[1]] = line.split()[-1]
            return line.startswith(("Version: ", "Digest: "))

        return follow

    def _on_starting(self, line: str) -> None:
        self._starts_service = " service container" in line

    def _on_created(self, line: str) -> None:
        container = parse_container(line, {})
        if not container:
            return
        if not (self._starts_service or "--network-alias" in line):
            self.container, self.os = container, "linux"
        elif len(self.services) < _MAX_ENTRIES:
            self.services.append(_parse_service(container.image, line))

    def _on_pull(self, command: str) -> None:
        # A trimmed log may lack the previous pull's `Status:`.
        if self._pending_pull_image and self._pending_digest:
            self._on_pulled(self._pending_pull_image)
        found = re.search(r"docker\S{0,5} (?:--config \S+ )?pull ([\w][\w./:-]*) *(?:\n|$)", command)
        self._pending_pull_image = found[1] if found else None
        self._pending_digest = None

    def _on_pulled_digest(self, line: str) -> None:
        self._pending_digest = line.split()[1]

    def _on_pulled(self, line: str) -> None:
        if self._pending_digest and len(self.digests) < _MAX_ENTRIES:
            self.digests[_normalize_image_name(line.split()[-1])] = self._pending_digest
        self._pending_pull_image = self._pending_digest = None

    def get_image_digest(self, image: str) -> str | None:
        """Return the digest that the image was pulled at, if the log shows it."""
        self._on_pull("")  # This records the digest of a pending pull.
        return image.partition("@")[2] or self.digests.get(_normalize_image_name(image))

    def _on_syncing(self, line: str) -> None:
        del self._checkouts[_MAX_ENTRIES:]
        self._checkouts.append(Checkout(repository=line.split()[-1]))

    def _on_directory(self, line: str) -> None:
        if self._checkouts and not self._checkouts[-1].directory:
            self._checkouts[-1].directory = directory = line.partition("'")[2].removesuffix("'")
            self.os = self.os or infer_os(directory)

    def _on_ref(self, line: str) -> None:
        found = re.search(r" refs/(remotes/origin/|remotes/(?=pull/)|(?=tags/))(\S+)$", line[:1000].rstrip())
        if found and self._checkouts and not self._checkouts[-1].commit:
            prefix = "refs/heads/" if found[1] == "remotes/origin/" else "refs/"
            self._checkouts[-1].ref = prefix + found[2]

    def _on_head(self, line: str) -> None:
        merge = re.search(r" Merge ([0-9a-f]{40}) into ([0-9a-f]{40})$", line)
        if merge and self._checkouts and not self._checkouts[-1].commit:
            self._checkouts[-1].parents = merge.groups()

    def _on_commit(self, _: str) -> Follower:
        def follow(line: str) -> bool:
            found = re.fullmatch(r"\s*['\"]?([0-9a-f]{40})['\"]?", line)
            if found and not self._checkouts:
                self._checkouts.append(Checkout(repository=""))
            if found and not self._checkouts[-1].commit:
                self._checkouts[-1].commit = found[1]
            return False

        return follow

    def _on_saw_gpu(self, _: str) -> None:
        self.gpu = True


def _parse_service(image: str, create_command: str) -> Service:
    """Return the service that a `docker create` starts, without the variables that the log masks."""
    service = apply_docker_options(Service(name=image, image=image), create_command)
    unmasked_env = {name: value for name, value in service.env.items() if MASK not in value}
    _, found, after_image = create_command.rpartition(f" {image} ")
    command = after_image.strip() if found else ""
    return replace(service, env=unmasked_env, command=command or None)


def _normalize_image_name(image: str) -> str:
    return image.removeprefix("docker.io/").removeprefix("library/").removesuffix(":latest")


def _score_checkout(checkout: Checkout) -> int:
    """Return a score for how likely `checkout` is the project's. 0 means that it is not."""
    path = (checkout.directory or "").replace("\\", "/")
    workspace = re.search(r"/(?:_?work|__w|a)/(?P<name>[^/]+)/(?P=name)(?P<below>/|$)", path)
    if not workspace:
        return 1
    score = 0
    # The workspace is named after the job's own repository.
    if checkout.repository.lower().endswith("/" + workspace["name"].lower()):
        score += 4
    if not workspace["below"]:
        score += 2
    return score
