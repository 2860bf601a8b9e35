"""The retry loop relaxes only the limit that makes the real pip or uv fail."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.wheels import make_wheel
from uv import find_uv_bin

from pytest_cireplay.guest import GUEST_DIRECTORY
from pytest_cireplay.guest.installer_config import InstallerConfig, write_installer_config

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="pip reads XDG_CONFIG_DIRS only on Linux")

DATE = "2025-01-01T00:00:00"
BACKEND = """
import pathlib, shutil, cireplay_tool
def build_wheel(directory, *arguments, **keywords):
    if cireplay_tool.VERSION == "1.0":
        raise SystemExit("cireplay-tool 1.0 is broken")
    wheel = next(pathlib.Path("wheels").glob("*.whl"))
    shutil.copy(wheel, directory)
    return wheel.name
"""


class Installer:
    """Runs pip or uv under the probe, with `index` as the only index."""

    def __init__(self, name, directory, index):
        self.name, self.directory, self.index = name, directory, index
        self.control = directory / "control"
        shutil.copytree(GUEST_DIRECTORY / "probe", self.control / "_cireplay_probe")
        (self.control / "site").mkdir()
        shutil.copy(GUEST_DIRECTORY / "sitecustomize.py", self.control / "site")
        config = InstallerConfig(index.url, (), (), False, (), None, str(directory / "cache"))
        write_installer_config(self.control, config, DATE, has_lock=False, project_has_date=False)
        self.variables = {}

    def run(self, *arguments, stdin="", module=None, **overrides):
        directories = dict.fromkeys(
            ("root", "exchange", "checkout", "project_directory"), str(self.directory)
        )
        flags = ("installs_nothing", "had_built_copy", "project_has_date", "hides_local_files")
        settings = directories | dict.fromkeys(flags, False) | {"control": str(self.control), "indexes": []}
        settings |= {"project_name": "widget", "date": DATE, "hold": None, "pins": {}}
        settings |= {"allows_newer_releases": False} | overrides
        (self.control / "settings.json").write_text(json.dumps(settings))
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.directory),
            "XDG_CONFIG_DIRS": str(self.control / "xdg"),
            "PYTHONPATH": str(self.control / "site"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": self.index.url,
            "UV_PYTHON": sys.executable,
        }
        program = ["pip"] if self.name == "pip" else ["_cireplay_probe.uv_command", find_uv_bin(), "pip"]
        return subprocess.run(
            [sys.executable, "-m", *([module] if module else program), *arguments],
            cwd=self.directory,
            env={name: value for name, value in (env | self.variables).items() if value is not None},
            input=stdin,
            capture_output=True,
            text=True,
        )

    def install(self, *arguments, **options):
        """Return the installed `NAME-VERSION`s, or the error output if the command fails."""
        done = self.run("install", "--target=target", *arguments, **options)
        if done.returncode:
            return done.stderr
        assert "error" not in done.stderr.lower()
        return {path.stem for path in self.directory.glob("target/*.dist-info")}

    def get_undated_packages(self):
        events = map(json.loads, (self.directory / "events").read_text().splitlines())
        return [event["name"] for event in events if event.get("reason") == "no-upload-times"]


@pytest.fixture(params=["pip", "uv"])
def installer(request, tmp_path, index):
    for version, date in (("1.0", "2024-01-01"), ("2.0", "2024-06-01"), ("3.0", "2026-01-01")):
        index.add("cireplay-a", version, uploaded=date)
    return Installer(request.param, tmp_path, index)


def write_project(directory):
    system = '[build-system]\nrequires = ["cireplay-tool"]\nbuild-backend = "backend"\nbackend-path = ["."]'
    (directory / "pyproject.toml").write_text(f'{system}\n[project]\nname = "widget"\nversion = "1.0"\n')
    (directory / "backend.py").write_text(BACKEND)
    make_wheel(directory / "wheels", "widget", "1.0")


def test_a_release_after_the_date_is_installed_only_for_an_edited_tree(installer):
    assert "cireplay-a" in installer.install("cireplay-a>=3")
    assert installer.install("cireplay-a>=3", allows_newer_releases=True) == {"cireplay_a-3.0"}
    assert installer.get_undated_packages() == ["cireplay-a"]


def test_a_pin_takes_precedence_over_the_date(installer):
    assert installer.install("cireplay-a", pins={"cireplay-a": "3.0"}) == {"cireplay_a-3.0"}


def test_requirements_from_a_pipe_survive_a_retry(installer):
    installed = installer.install("-r", "/dev/stdin", stdin="cireplay-a\n", pins={"cireplay-a": "1.5"})
    assert installed == {"cireplay_a-2.0"}


def test_pins_work_with_required_hashes(installer, index):
    digest = hashlib.sha256(index.files["cireplay-a"][0][0].read_bytes()).hexdigest()
    (installer.directory / "hashes.txt").write_text(f"cireplay-a==1.0 --hash=sha256:{digest}\n")
    installed = installer.install("--require-hashes", "-r", "hashes.txt", pins={"cireplay-a": "1.0"})
    assert installed == {"cireplay_a-1.0"}
    assert not (installer.directory / "events").exists()


def test_a_build_that_failed_at_the_date_is_not_repaired_by_a_newer_tool(installer, index):
    index.add("cireplay-tool", "1.0", uploaded="2024-01-01")
    index.add("cireplay-tool", "2.0", uploaded="2026-01-01")
    write_project(installer.directory)
    assert "cireplay-tool 1.0 is broken" in installer.install(".", allows_newer_releases=True)


def test_a_build_requirement_without_an_upload_time_is_not_hidden(installer, index):
    index.add("cireplay-tool", "2.0")
    write_project(installer.directory)
    assert installer.install(".") == {"widget-1.0"}


@pytest.mark.parametrize("installer", ["pip"], indirect=True)
def test_pip_download_releases_a_pin_and_keeps_the_date(installer):
    done = installer.run("download", "-d", "out", "cireplay-a", pins={"cireplay-a": "1.5"})
    assert [path.name for path in installer.directory.glob("out/*")] == ["cireplay_a-2.0-py3-none-any.whl"], (
        done
    )


def test_package_without_an_upload_time_does_not_lift_the_date_for_others(installer, index):
    index.add("pip", "26.0", uploaded="2024-01-01")
    index.add("cireplay-undated", "1.0", requires=["cireplay-a"])
    assert installer.install("cireplay-undated") == {"cireplay_undated-1.0", "cireplay_a-2.0"}
    assert installer.get_undated_packages() == ["cireplay-undated"]


def test_no_date_variable_allows_a_later_release_at_the_ci_commit(installer):
    installer.variables["CIREPLAY_NO_DATE"] = "1"
    assert installer.install("cireplay-a==3.0") == {"cireplay_a-3.0"}


def test_newer_release_does_not_hide_a_metadata_build_that_fails(installer, index):
    source = installer.directory / "cireplay_broken-1.0"
    source.mkdir()
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    (source / "pyproject.toml").write_text(system)
    (source / "backend.py").write_text("raise SystemExit('cireplay-broken 1.0 is broken')")
    sdist = shutil.make_archive(index.directory / source.name, "gztar", source.parent, source.name)
    index.add("cireplay-broken", "2.0", uploaded="2026-01-01")
    index.files["cireplay-broken"].append((Path(sdist), "2024-01-01"))
    assert "1.0 is broken" in installer.install("cireplay-broken", allows_newer_releases=True)


@pytest.mark.parametrize("installer", ["uv"], indirect=True)
def test_failed_compile_does_not_write_its_output_file(installer):
    (installer.directory / "in.txt").write_text("cireplay-a>=3\n")
    assert installer.run("compile", "in.txt", "-o", "out.txt").returncode != 0
    assert not (installer.directory / "out.txt").exists()


@pytest.mark.parametrize("installer", ["pip"], indirect=True)
def test_index_override_applies_to_a_configuration_file(installer, index):
    config = installer.directory / "pip.conf"
    config.write_text("[global]\nindex-url = http://127.0.0.1:9/simple\nretries = 0\n")
    installer.variables |= {"PIP_CONFIG_FILE": str(config), "PIP_INDEX_URL": None}
    overrides = [("http://127.0.0.1:9/*", index.url, "the override")]
    assert installer.install("cireplay-a", indexes=overrides) == {"cireplay_a-2.0"}


@pytest.mark.parametrize("installer", ["pip"], indirect=True)
def test_export_limits_pip_inside_a_tox_environment(installer):
    checkout = installer.directory / "checkout"
    checkout.mkdir()
    (checkout / "tox.ini").write_text("[testenv]\nskip_install = true\ndeps = cireplay-a\n")
    settings = {"checkout": str(checkout), "links_probe_into_venvs": True, "pins": {"cireplay-a": "1.0"}}
    done = installer.run("-c", "checkout", "-e", "py", module="tox", **settings)
    installed = [path.stem for path in installer.directory.rglob("site-packages/cireplay_a-*.dist-info")]
    assert installed == ["cireplay_a-1.0"], done.stdout + done.stderr
