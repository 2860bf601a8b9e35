"""Chooses the user that runs a container's steps, and keeps the mounted files owned by that user.

A chown changes a file's ctime, and so invalidates the checkpoints. Steps therefore run as whichever uid the
files already have. Only a root host can create them for another uid.
"""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import docker
from docker import types

from pytest_cireplay.errors import CellError
from pytest_cireplay.machine.engine_info import EngineInfo
from pytest_cireplay.model.plan import Difference, ReplayPlan
from pytest_cireplay.run.cell_directory import CONTROL, EXCHANGE, CellDirectory
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.sandbox.container.temporary import run_script, start_temporary_container
from pytest_cireplay.store.files import make_directory, read_record, write_record
from pytest_cireplay.store.layout import compute_key

RUNNER_UID = 1001

_PROBE = f"echo owner=$(stat -c %u:%g {CONTROL}) sudo=$(command -v sudo)"
_PROBE_TIMEOUT_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class ContainerUser:
    """The user of a cell's steps. The default is a job container's root."""

    uid: int = 0
    gid: int = 0
    needs_chown: bool = False  # This process is root, so it must chown its new files to `uid`.
    user_namespace: str | None = None  # Podman's `--userns`
    differences: Sequence[Difference] = ()

    @property
    def ids(self) -> str:
        """Return the value for `--user`."""
        return f"{self.uid}:{self.gid}"

    def get_host_config(self) -> dict[str, str]:
        """Return the entries to add to a HostConfig. The SDK's own argument accepts only Docker's modes."""
        return {"UsernsMode": self.user_namespace} if self.user_namespace else {}

    def format_chown_script(self) -> str:
        """Return a script that chowns all files below the directories in "$@" to the cell's owner."""
        # The control directory shows the host's user as the container sees it: root, in a rootless engine.
        owner = self.ids if self.needs_chown else f"$(stat -c %u:%g {CONTROL})"
        return f'owner={owner}\nfind "$@" ! -user "${{owner%:*}}" -exec chown -h "$owner" {{}} +\n'

    def format_start_script(self) -> str | None:
        """Return the script, if any, that a new container needs. "$@" has its writable mounts."""
        if self.needs_chown:
            return self.format_chown_script()
        if self.uid in (0, RUNNER_UID):
            return None
        return (
            f"sed -i 's/^runner:[^:]*:[0-9]*:[0-9]*:/runner:*:{self.ids}:/' /etc/passwd\n"
            f"sed -i 's/^runner:x:[0-9]*:/runner:x:{self.gid}:/' /etc/group"
        )

    def format_step_script(self) -> str | None:
        """Return the script, if any, that chowns a step's files and cached bytecode to this user."""
        if not self.needs_chown:
            return None
        chown = f"-exec chown -hR {self.ids} {{}} +"
        return (
            f"find {EXCHANGE} -mindepth 1 -maxdepth 1 -user 0 {chown}\n"
            f'find "$@" -name __pycache__ -prune -user 0 {chown}'
        )


def get_runner_user(
    client: docker.APIClient,
    engine_info: EngineInfo,
    image_id: str,
    plan: ReplayPlan,
    context: Context,
    directory: CellDirectory,
) -> ContainerUser:
    """Return the user for a hosted job's steps in the profile image `image_id`. Raises CellError."""
    user_namespace = None
    if engine_info.is_podman and engine_info.is_rootless:
        user_namespace = f"keep-id:uid={RUNNER_UID},gid={RUNNER_UID}"
    host_uid = None
    if sys.platform != "win32":
        host_uid = os.geteuid()

    record_path = directory.path / "container-user.json"
    key, record = compute_key(engine_info.id, image_id, host_uid), read_record(record_path)
    if key not in record:
        probe_user = ContainerUser(uid=RUNNER_UID, gid=RUNNER_UID, user_namespace=user_namespace)
        record = {
            key: context.compute_once(
                key, lambda: _probe_image(client, image_id, probe_user, plan, context, directory)
            )
        }
        write_record(record_path, record)
    uid, gid, has_sudo = record[key]

    if not has_sudo and any(re.search(r"\bsudo\b", step.script or "") for step in plan.steps):
        return ContainerUser(differences=[_describe_user("root", "a step uses sudo, which the image lacks")])
    can_chown = host_uid == 0 and not (engine_info.is_rootless or engine_info.is_in_virtual_machine)
    if uid == RUNNER_UID:
        return ContainerUser(uid=uid, gid=gid, user_namespace=user_namespace)
    if uid == 0 and can_chown:
        return ContainerUser(uid=RUNNER_UID, gid=RUNNER_UID, needs_chown=True)
    local = f"runner (uid {uid})" if uid else "root"
    difference = _describe_user(local, f"the engine shows your files as owned by uid {uid}")
    return ContainerUser(uid=uid, gid=gid, user_namespace=user_namespace, differences=[difference])


def _describe_user(local: str, why: str) -> Difference:
    return Difference(aspect="image", name="user", ci=f"runner (uid {RUNNER_UID})", local=local, why=why)


def _probe_image(
    client: docker.APIClient,
    image_id: str,
    user: ContainerUser,
    plan: ReplayPlan,
    context: Context,
    directory: CellDirectory,
) -> tuple[int, int, bool]:
    """Return the uid and gid that `user` sees on this process's files, and whether the image has sudo.

    A virtual machine's file sharing may show the real owner, root, or the calling user.
    """
    mount = types.Mount(CONTROL, str(make_directory(directory.control)), type="bind", read_only=True)
    host_config = client.create_host_config(mounts=[mount], network_mode="none") | user.get_host_config()
    with ExitStack() as stack:
        container_id = start_temporary_container(client, image_id, plan.platform, host_config, stack)
        deadline = context.create_deadline(_PROBE_TIMEOUT_SECONDS)
        output = run_script(client, container_id, _PROBE, deadline, user=user.ids).output
    match = re.search(r"owner=(\d+):(\d+) sudo=(\S*)", output)
    if match is None:
        raise CellError(f"`stat` failed in the image {plan.image}. Name another with --ci-image.", output)
    return int(match[1]), int(match[2]), bool(match[3])
