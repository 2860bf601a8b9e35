"""Generates the steps that run a service from conda-forge in the cell, when it cannot be a container.

Each server has a script in this package, which configures it as its official image does.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files

from pytest_cireplay.conventions.overrides import find_override
from pytest_cireplay.model.ci import Job, Service
from pytest_cireplay.model.plan import HOME, PlannedStep
from pytest_cireplay.plan.actions.conda import MICROMAMBA
from pytest_cireplay.plan.draft import Draft


@dataclass(frozen=True, kw_only=True)
class _Server:
    """A server on conda-forge that can replace an image."""

    packages: tuple[str, ...]  # pinned to the image's major version
    unversioned: tuple[str, ...] = ()  # further packages, of any version
    script: str  # the name of its start script, in this package
    port: int
    clients: tuple[str, ...] = ()  # the programs that the job's steps may call


_MYSQL = _Server(
    packages=("mysql-server", "mysql-client"),
    script="mysql.sh",
    port=3306,
    clients=("mysql", "mysqladmin", "mysqldump"),
)
_POSTGRES = _Server(
    packages=("postgresql",),
    script="postgres.sh",
    port=5432,
    clients=("psql", "pg_isready", "createdb", "dropdb", "createuser", "pg_dump", "pg_restore"),
)
_SERVERS = {
    "postgres": _POSTGRES,
    "pgvector": replace(_POSTGRES, unversioned=("pgvector",)),
    "postgis": replace(_POSTGRES, unversioned=("postgis",)),
    "redis": _Server(packages=("redis-server",), script="redis.sh", port=6379, clients=("redis-cli",)),
    "valkey": _Server(packages=("valkey-server",), script="redis.sh", port=6379, clients=("valkey-cli",)),
    "mysql": _MYSQL,
    "mariadb": _MYSQL,  # conda-forge has no MariaDB server.
    "mongo": _Server(packages=("mongodb",), unversioned=("pymongo",), script="mongo.sh", port=27017),
}
_IMAGE = re.compile(r"(?:[\w.:-]+/)*(?P<kind>\w+)(?::(?:pg)?(?P<major>\d+)?[\w.-]*)?(?:@sha256:\w+)?")
_SETTING = re.compile(r"(?:POSTGRES|MYSQL|MARIADB|MONGO)_[A-Z_]+|TZ")
_BEFORE = """\
cd "$(mktemp -d)"; data=$PWD
trap '[ $? = 0 ] || cat "$data/log"' EXIT
wait_for() { for _ in $(seq 300); do "$@" >/dev/null 2>&1 && return; sleep 0.1; done; return 1; }
"""
# PostgreSQL and MySQL refuse to run as root, as a job in a container does.
_NOT_AS_ROOT = """\
unprivileged() {
  [ "$(id -u)" = 0 ] || { "$@"; return; }
  python -I -c 'import os, sys; os.setgid(65534); os.setuid(65534); os.execvp("env", sys.argv[1:])' "$@"
}
"""
# Such a step needs no server. It can be checkpointed if it runs before the servers start.
_ONLY_INSTALLS = re.compile(r"(?:\s*(?:#.*|[^;&|\n]*\b(?:install|sync|venv|update)\b[^;&|\n]*)?(?:\n|$))+")


def add_service_steps(steps: Sequence[PlannedStep], draft: Draft, job: Job) -> list[PlannedStep]:
    """Add steps that install and start the job's services, and note each service that cannot start."""
    service_steps: list[PlannedStep] = []
    for number, service in enumerate(_list_services(job)):
        service_steps += _create_service_steps(service, number, draft)
    installs = [step for step in service_steps if step.may_install]
    starts = [step for step in service_steps if not step.may_install]
    if installs:
        installs.insert(
            0, PlannedStep(title="Provide micromamba", uses=MICROMAMBA, is_generated=True, service="*")
        )
    if not starts:
        return list(steps)
    first_use = next((index for index, step in enumerate(steps) if _may_use_service(step)), len(steps))
    return [*steps[:first_use], *installs, *starts, *steps[first_use:]]


def _list_services(job: Job) -> list[Service]:
    """Return the job's services, including those for which the source shows only the image."""
    services = list(job.service_settings)
    described = {service.image for service in services}
    for image in job.services:
        if image not in described:
            parsed = _IMAGE.fullmatch(image)
            services.append(Service(name=parsed["kind"] if parsed else image, image=image))
    return services


def _may_use_service(step: PlannedStep) -> bool:
    return step.runs_tests or not _ONLY_INSTALLS.fullmatch(step.script or "")


def _create_service_steps(service: Service, index: int, draft: Draft) -> list[PlannedStep]:
    """Return the steps that install and start `service`, and add its Difference to `draft`.

    They apply only if the service's own image is unavailable when the cell runs.
    """
    title = f"service {service.name}"
    start = replace(draft.create_step(f"Start the {title}", ":"), service=service.name, may_install=False)
    has_own_loopback = draft.capabilities.is_confined and not draft.shares_network
    is_called_by_name = draft.capabilities.uses_engine_network and draft.cell.image is not None
    can_use_container = draft.has_engine and (has_own_loopback or is_called_by_name)
    if can_use_container:
        draft.services.append(_apply_image_override(service, draft))

    image = _IMAGE.fullmatch(service.image)
    if image is None or image["kind"] not in _SERVERS or not has_own_loopback:
        why = "it needs Docker and its image. Or start one yourself, and pass --ci-network host"
        if draft.shares_network:
            why = "with --ci-network host, the server on this machine's port is used"
        draft.add_step_difference(title, why, ci=service.image, local="not started")
        draft.omitted_steps.append(title)
        return [start] if can_use_container else []

    kind = image["kind"]
    server = _SERVERS[kind]
    why = "without Docker and its image, conda-forge's server is used, with that major version if available"
    draft.add_step_difference(title, why, ci=service.image, local=server.packages[0])
    prefix = f"{HOME}/.services/{index}"
    major = None if kind == "mariadb" else image["major"]  # MariaDB's versions are not MySQL's.
    install = draft.create_step(f"Install the {title}", _format_install_script(server, major, prefix))
    script = _format_start_script(service, server, kind, prefix, by_name=draft.cell.image is not None)
    return [replace(install, service=service.name), replace(start, script=script)]


def _apply_image_override(service: Service, draft: Draft) -> Service:
    """Return `service` with the user's override of its image. The glob `*` means only the job's own image."""
    overrides = [(glob, image) for glob, image in draft.tree.settings.image if glob != "*"]
    return replace(service, image=find_override(service.image, overrides) or service.image)


def _format_install_script(server: _Server, major: str | None, prefix: str) -> str:
    """Return the command that installs the server at that major version, or failing that its newest."""
    create = f'micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "{prefix}"'
    words = ["CIREPLAY_NO_PINS=1", create, *server.unversioned]
    newest = " ".join([*words, *server.packages])
    if major is None:
        return newest
    same_major = " ".join([*words, *(f"{package}={major}" for package in server.packages)])
    return f"{same_major} || {newest}"


def _format_start_script(service: Service, server: _Server, kind: str, prefix: str, *, by_name: bool) -> str:
    """Return the script that starts the server, without the job's variables, such as PGPORT.

    `by_name` means that the job connects to the service's host name and default port, as a job in a container
    does.
    """
    script = _BEFORE + files(__name__).joinpath(server.script).read_text(encoding="utf-8")
    port = str(server.port)
    if not by_name:
        port = service.ports.get(port, port)
    settings = [f"{name}={value}" for name, value in service.env.items() if _SETTING.fullmatch(name)]
    variables = shlex.join([*settings, f"kind={kind}", f"port={port}", "LANG=C.UTF-8"])
    lines = [
        f'unprivileged env -i {variables} PATH="{prefix}/bin:/usr/bin:/bin" sh -ec {shlex.quote(script)}'
    ]
    for client in server.clients:
        lines.append(f'command -v {client} || ln -sf "{prefix}/bin/{client}" /usr/local/bin/')
    if by_name:
        lines.append(f"echo {shlex.quote(f'127.0.0.1 {service.name}')} >> /etc/hosts")
    return _NOT_AS_ROOT + "\n".join(lines)
