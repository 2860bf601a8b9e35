import functools
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from support.github import TOKENS, serve_github
from support.index import Index
from support.machines import remove_checkpoints
from support.programs import PROGRAMS_DIRECTORY, fetch_sandbox_programs
from support.project import Project, build_user_environment, require_sandbox
from support.registry import publish_image
from support.runner_profile import ensure_profile_image
from support.systems import IMAGE_VARIABLES, get_minimal_archive, import_minimal_image, serve_registry

from pytest_cireplay.errors import CellError
from pytest_cireplay.machine import engine

BASE_IMAGE = "replay-base:bookworm"
REAL_PARTS = {"shared_cache", "ordinary_project", "browser"}  # fixtures


@pytest.fixture(scope="session")
def sandbox_programs():
    """Put bubblewrap and slirp4netns on PATH, so that each new cache does not fetch them again."""
    fetch_sandbox_programs()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{PROGRAMS_DIRECTORY}")
        yield


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory, sandbox_programs):
    """One cache for all tests of a process: most need the same environment."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def downloads(tmp_path_factory, worker_id):
    """uv's cache, which xdist's workers share."""
    base = tmp_path_factory.getbasetemp()
    return (base if worker_id == "master" else base.parent) / "downloads"


@pytest.fixture
def project(tmp_path, shared_cache, downloads):
    return Project(tmp_path / "widget", build_user_environment(shared_cache, downloads))


@pytest.fixture
def ordinary_project(sandbox_programs):
    """A project whose replays run as a user who is not root, with a home and a cache of their own."""
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        project = Project(home / "widget", build_user_environment(home / "cache", home / "downloads"))
        if os.getuid() == 0:
            project.become_nobody(home)
        yield project


@pytest.fixture
def index(tmp_path):
    served = Index(tmp_path / "index")
    yield served
    served.close()


@pytest.fixture
def github(monkeypatch, tmp_path, project):
    """A fake GitHub server, which this process and the commands of `project` use."""
    with serve_github() as server:
        for name in (*TOKENS, "GH_HOST"):
            monkeypatch.delenv(name, raising=False)
            project.env.pop(name, None)
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        project.env |= server.env
        monkeypatch.setenv("CIREPLAY_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setattr("pytest_cireplay.sources.github.retry.BACKOFF_SECONDS", 0)
        yield server


@pytest.fixture
def image():
    """For tests marked `docker`: Debian with Python 3.11, pip and git. Its network must be `host`."""
    return BASE_IMAGE


@pytest.fixture(
    params=[pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("sandbox", "docker")]
)
def place(request):
    """The options that run a cell in a sandbox, and then those for a container with no network."""
    if request.param == "sandbox":
        return ("--ci-backend=venv",)
    return ("--ci-backend=docker", f"--ci-image=*={BASE_IMAGE}", "--ci-network=none")


@pytest.fixture
def client():
    with engine.connect() as connected:
        yield connected


@pytest.fixture(autouse=True)
def no_checkpoint_stays_in_the_engine(request):
    if not request.node.get_closest_marker("docker"):
        yield
        return
    names = [name for name in ("project", "ordinary_project") if name in request.fixturenames]
    projects = [request.getfixturevalue(name) for name in names]
    yield
    with engine.connect() as client:
        for project in projects:
            remove_checkpoints(client, project.cache)


@pytest.fixture
def bridge(client):
    """The name of a network of the engine's that reaches no other machine."""
    name = f"cireplay-test-{os.getpid()}"
    client.create_network(name, internal=True)
    yield name
    client.remove_network(name)


@pytest.fixture
def registry(tmp_path):
    """The address of an image registry on loopback."""
    with serve_registry(tmp_path) as address:
        yield address


@pytest.fixture(scope="session")
def minimal_image(tmp_path_factory):
    """The name of a minimal Debian image in a registry on loopback."""
    with serve_registry(tmp_path_factory.mktemp("registry")) as address:
        publish_image(f"{address}/minimal:1", [get_minimal_archive()], env=IMAGE_VARIABLES)
        yield f"{address}/minimal:1"


@pytest.fixture(
    params=[
        pytest.param("host", marks=pytest.mark.sandbox),
        pytest.param("image", marks=[pytest.mark.sandbox, pytest.mark.slow]),
        pytest.param("docker", marks=[pytest.mark.docker, pytest.mark.slow]),
    ]
)
def system(request):
    """The options that run a hosted job on the host's system, in a minimal image, or in that image in Docker."""
    if request.param == "host":
        return ("--ci-backend=venv", "--ci-system=host")
    if request.param == "image":
        image = request.getfixturevalue("minimal_image")
        return ("--ci-backend=venv", "--ci-system=image", f"--ci-image=*={image}")
    return ("--ci-backend=docker", f"--ci-image=*={import_minimal_image()}", "--ci-network=host")


def pytest_configure(config):
    os.environ["GIT_ALLOW_PROTOCOL"] = "file"  # No action is fetched from GitHub itself.
    config.addinivalue_line("markers", "sandbox: needs Linux with user namespaces")
    # A shell's `&` starts us with SIGINT ignored, and the replays that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as `fast` each test that starts none of our commands in a project, and needs no other part."""
    for item in items:
        has_marker = any(map(item.get_closest_marker, ("sandbox", "docker", "gpu", "slow")))
        if not has_marker and REAL_PARTS.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.fast)


def pytest_runtest_setup(item):
    if item.get_closest_marker("docker") and (problem := _docker_problem()):
        pytest.skip(problem)
    if item.get_closest_marker("docker"):
        ensure_profile_image(BASE_IMAGE)
    if item.get_closest_marker("sandbox"):
        require_sandbox()
    if item.get_closest_marker("gpu") and not shutil.which("nvidia-smi"):
        pytest.skip("needs an NVIDIA GPU")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    if not item.get_closest_marker("gpu"):
        _fail_if_skipped(report)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    report = yield
    _fail_if_skipped(report)
    return report


def _fail_if_skipped(report):
    """Turn a skip into a failure if CIREPLAY_TEST_FAIL_ON_SKIP is set, as .ci/run does."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CIREPLAY_TEST_FAIL_ON_SKIP"):
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"CIREPLAY_TEST_FAIL_ON_SKIP is set. {reason}"


@functools.cache
def _docker_problem():
    try:
        with engine.connect() as client:
            client.inspect_image(BASE_IMAGE)
    except CellError as error:
        return f"needs Docker with {BASE_IMAGE}, as .ci/docker-engine starts it: {error}"
    return None
