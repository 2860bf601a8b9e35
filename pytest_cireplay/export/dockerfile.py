"""Writes a cell as a Dockerfile. `docker build` runs the set-up steps, and `docker run` the tests."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from pytest_cireplay.conventions import toxenv
from pytest_cireplay.errors import CellError
from pytest_cireplay.export.cell import Export
from pytest_cireplay.export.comments import format_heading
from pytest_cireplay.export.script import format_cell_section, format_prelude
from pytest_cireplay.guest import GUEST_DIRECTORY
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.project import Project
from pytest_cireplay.text import to_one_line

_IMAGE = re.compile(r"\w[\w.:/@-]*", re.ASCII)
_MAX_COMMAND_BYTES = 100_000  # Linux limits one argument to 128 KiB.
_USAGE = """\
# From the project's root:
#   docker build -f THIS_FILE -t cell . && docker run --rm{gpus} cell
# For a mirror, add --build-arg PIP_INDEX_URL=URL. For a private authority, add --build-arg CERTIFICATE=FILE
# (in the project's directory), or the certificate's text in place of FILE."""
_ARGUMENTS = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_TRUSTED_HOST", "PYTHON")
_CERTIFICATE = """\
FROM base AS certificate
ARG CERTIFICATE
COPY . /source
RUN mkdir /trusted && case "$CERTIFICATE" in "") exit ;; *BEGIN*) echo "$CERTIFICATE" ;; \\
    *) cat "/source/$CERTIFICATE" ;; esac >/trusted/ca.pem \\
    && for own in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do \\
    if [ -f $own ]; then { echo; cat $own; } >>/trusted/ca.pem; fi; done"""
_TRUST = "if [ -f /cell/ca.pem ]; then export PIP_CERT=/cell/ca.pem SSL_CERT_FILE=/cell/ca.pem; fi\n"
_RUN_PROFILE = """\
# Exit code 75 means that apt's mirrors are unreachable. Build with --no-cache to try them again.
RUN sh /cell/profile.sh || [ $? = 75 ]"""
_STAGES = """\
# A stage of its own, so that ignored files and git's settings stay out of the image.
FROM script AS tree
ARG PYTHON
COPY . /source
RUN cd /source && CIREPLAY_PHASE=copy sh /cell/replay.sh

FROM script
{arguments}
{copy_tree}
RUN CIREPLAY_PHASE=set-up sh /cell/replay.sh && rm -rf /cell/cache
ENV CIREPLAY_PHASE=test PYTHON=$PYTHON
ENTRYPOINT []
CMD ["sh", "/cell/replay.sh"]"""


def render_dockerfile(export: Export, project: Project) -> str:
    """Return a Dockerfile that needs no BuildKit."""
    plan = _select_python_image(export.plan)
    export = replace(export, plan=plan)
    if not _IMAGE.fullmatch(plan.image or ""):
        raise CellError(f"{to_one_line(plan.image or '')!r} is not an image name. Pass another with --image.")
    platform = f"--platform={plan.platform} " if plan.platform else ""
    usage = _USAGE.format(gpus=" --gpus all" if plan.cell.needs_gpu else "")
    stages = _STAGES.format(
        arguments="\n".join(f"ARG {name}" for name in _ARGUMENTS),
        copy_tree=_format_tree_copy(plan),
    )
    blocks = [
        "\n".join([*format_heading(export), usage]),
        f"FROM {platform}{plan.image} AS base\nUSER root",
        _CERTIFICATE,
        "FROM base AS script\nCOPY --from=certificate /trusted /cell",
        *_format_profile(plan),
        *_append_to_file("/cell/replay.sh", _TRUST + format_prelude()),
        *_append_to_file("/cell/replay.sh", format_cell_section(export, project)),
        stages,
    ]
    return "\n\n".join(blocks) + "\n"


def _select_python_image(plan: ReplayPlan) -> ReplayPlan:
    """Return `plan` with Python's official image, if the cell has no image of its own.

    A replay mounts its Python into the container, which a Dockerfile cannot do.
    """
    has_default_image = not plan.cell.image and (plan.image or "").startswith("buildpack-deps:")
    cpython = re.fullmatch(r"python(3[\d.]*)", toxenv.list_base_pythons(plan.python)[0])
    if not has_default_image or not cpython:
        return plan
    image = f"python:{cpython[1]}"
    differences = []
    for difference in plan.differences:
        differences.append(replace(difference, local=image) if difference.aspect == "image" else difference)
    return replace(plan, image=image, differences=tuple(differences))


def _format_profile(plan: ReplayPlan) -> Iterator[str]:
    """Yield the instructions that configure the image like a hosted runner, if the job ran on one."""
    if plan.has_runner_profile:
        yield from _append_to_file("/cell/profile.sh", (GUEST_DIRECTORY / "profile.sh").read_text("utf-8"))
        yield _RUN_PROFILE


def _format_tree_copy(plan: ReplayPlan) -> str:
    """Return the instructions that copy the checkout into the last stage, and select the steps' user."""
    paths = json.dumps([plan.layout.checkout, plan.layout.checkout])
    if not plan.has_runner_profile:
        return f"COPY --from=tree {paths}"
    workspace, work = map(shlex.quote, (plan.layout.workspace, posixpath.dirname(plan.layout.temp)))
    instructions = [
        f"RUN mkdir -p {workspace} && chown -R runner:runner /cell {work}",
        f"COPY --from=tree --chown=runner:runner {paths}",
        "USER runner",
        "ENV USER=runner LOGNAME=runner",
    ]
    return "\n".join(instructions)


def _append_to_file(path: str, text: str) -> Iterator[str]:
    """Yield the instructions that append `text` to the file `path` in the image."""
    start = f"RUN >>{path} printf '%s\\n'"
    command = start
    for line in text.removesuffix("\n").split("\n"):
        # Quote every line, so that Docker does not parse it as a comment or a here-document.
        quoted = shlex.quote(line)
        if len(command) + len(quoted.encode()) > _MAX_COMMAND_BYTES:
            yield command
            command = start
        command += f" \\\n  {quoted}"
    yield command
