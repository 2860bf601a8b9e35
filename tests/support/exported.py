"""Runs tox and exported files as a user would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from support.project import Outcome

WITHOUT_US = {"TOX_DISABLED_EXTERNAL_PLUGINS": "cireplay"}
SH = shutil.which("dash") or "sh"


def run_command(project, *argv, env=None, cwd="."):
    variables = {name: value for name, value in project.env.items() if not name.startswith("PYTEST_")}
    project.report.unlink(missing_ok=True)
    done = subprocess.run(
        list(map(str, argv)),
        cwd=project.root / cwd,
        env=variables | {"PIP_NO_COMPILE": "0", "PWD": str(project.root / cwd)} | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    return Outcome(done.returncode, done.stdout, done.stderr, project.cells())


def build_path_with_uv(project):
    """Return variables with uv on PATH, so that an export does not fetch it."""
    return {"PATH": os.pathsep.join([project.env["PATH"], str(Path(find_uv_bin()).parent)])}


def run_script(project, file, *arguments, env=None, **options):
    return run_command(
        project, SH, file, *arguments, env=build_path_with_uv(project) | (env or {}), **options
    )


def run_tox(project, *arguments, **options):
    return run_command(project, sys.executable, "-m", "tox", *arguments, **options)


def write_export(project, form, name, *arguments, source="matrix.json"):
    """Write the export beside the project, and return its path."""
    path = project.root.parent / name
    done = project.cireplay("export", source, "--format", form, "-o", path, "--force", *arguments)
    assert done.code == 0, done.text
    return path


def build_and_run(project, dockerfiles):
    """What `docker run` gives for each. They share layers, so no image is removed before the last has run."""
    options, made, results = ["--network", "host", "--force-rm"], set(), []
    certificate, image_id = project.root / "authority.pem", project.root.parent / "image-id"
    if os.environ.get("SSL_CERT_FILE"):
        shutil.copy(os.environ["SSL_CERT_FILE"], certificate)
        options += ["--build-arg", f"CERTIFICATE={certificate.name}"]
    if os.environ.get("PIP_INDEX_URL"):
        options += ["--build-arg", "PIP_INDEX_URL"]
    try:
        for dockerfile in dockerfiles:
            built = run_command(
                project, "docker", "build", *options, "--iidfile", image_id, "-f", dockerfile, "."
            )
            made.update(built.out.split())
            assert built.code == 0, built.text
            made.add(image_id.read_text()[7:19])
            results.append(
                run_command(project, "docker", "run", "--rm", "--network", "host", image_id.read_text())
            )
    finally:
        certificate.unlink(missing_ok=True)
        untagged = run_command(project, "docker", "images", "-q", "--filter", "dangling=true").out.split()
        run_command(project, "docker", "rmi", *made.intersection(untagged))
    return results


def list_project_files(project):
    return {path: data for path, data in project.contents().items() if ".tox" not in path.parts}
