import base64
import contextlib
import json
import os
import socket
import ssl
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests
from support.registry import (
    HOST_ARCH,
    build_layer,
    make_directory,
    make_entry,
    publish_image,
    publish_index,
)
from support.waiting import find_free_port

from pytest_cireplay.errors import CellError, ImageUnavailable, RegistryUnreachable, Stopped
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.settings import Indexes
from pytest_cireplay.run import downloads
from pytest_cireplay.run.context import Context, SilentObserver
from pytest_cireplay.run.images import crane, store
from pytest_cireplay.run.images.reference import parse_reference
from pytest_cireplay.store import layout
from pytest_cireplay.store.entries import EntryKind, list_entries
from pytest_cireplay.store.prune import prune_cache

pytestmark = pytest.mark.usefixtures("shared_cache")  # It puts crane on PATH.

MISSING_DIGEST = f"sha256:{'0' * 64}"
LOGIN = base64.b64encode(b"user:password").decode()
PULL_SCRIPT = f"""
import sys
from pathlib import Path
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.settings import Indexes
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.images.store import get_unpacked_image

with Context(Project(root=Path.cwd()), Indexes()) as context:
    print(get_unpacked_image(sys.argv[1], {HOST_ARCH!r}, context, "cell").layer)
"""


class ProxyHandler(BaseHTTPRequestHandler):
    """Forwards requests to the registry. The server's attributes inject faults."""

    def do_GET(self):
        server = self.server
        if server.requires_login and self.headers["Authorization"] != f"Basic {LOGIN}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
            self.end_headers()
            return
        response = requests.get(
            f"http://{server.registry}{self.path}", headers={"Accept": self.headers["Accept"]}
        )
        self.send_response(response.status_code)
        for name in ("Content-Type", "Content-Length"):
            self.send_header(name, response.headers[name])
        self.end_headers()
        content = response.content
        if content.startswith(b"\x1f\x8b"):
            server.layer_request_count += 1
            content = server.transform_layer(content)
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serve_proxy(registry, port=0, tls_context=None):
    with ThreadingHTTPServer(("127.0.0.1", port), ProxyHandler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        server.registry, server.address = registry, f"127.0.0.1:{server.server_port}"
        server.image = f"{server.address}/app:1"
        server.requires_login, server.layer_request_count, server.transform_layer = False, 0, bytes
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def proxy(registry):
    """A reverse proxy of the registry. Its `image` has one layer."""
    publish_image(f"{registry}/app:1", [build_layer(make_entry("file", b"first"))], env={"A": "b=c"})
    with serve_proxy(registry) as server:
        yield server


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CIREPLAY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("DOCKER_CONFIG", "REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    return layout.get_cache_root()


class RecordingObserver(SilentObserver):
    can_ask = True

    def __init__(self, *, consents=True):
        self.consents, self.fractions = consents, {}

    def report_progress(self, cell, doing, fraction=None):
        if fraction is not None:
            self.fractions.setdefault(doing.split()[0], []).append(fraction)

    def confirm(self, question):
        return self.consents


def create_context(indexes=None, **options):
    return Context(Project(root=Path.cwd()), indexes or Indexes(), **options)


def get_image(name, arch=HOST_ARCH, **options):
    with create_context(**options) as context:
        return store.get_unpacked_image(name, arch, context, "cell")


def read_file(image):
    return (image.layer / "root" / "file").read_text()


def list_store_directories(cache):
    return [path for path in (cache / layout.CacheDirectory.UNPACKED_IMAGES).iterdir() if path.is_dir()]


@contextlib.contextmanager
def forbid_processes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess, "Popen", lambda argv, **_: pytest.fail(f"started {argv}"))
        yield


@pytest.mark.parametrize(
    ("name", "repository", "registry_host"),
    [
        ("python", "python", "docker.io"),
        ("pytorch/manylinux:cpu@sha256:1", "pytorch/manylinux", "docker.io"),
        ("localhost:5000/app", "localhost:5000/app", "localhost:5000"),
        ("ghcr.io/owner/app:1", "ghcr.io/owner/app", "ghcr.io"),
    ],
)
def test_references_are_parsed(name, repository, registry_host):
    reference = parse_reference(name)
    assert (reference.repository, reference.registry) == (repository, registry_host)


def test_image_is_flattened_once_into_a_private_directory(registry, cache):
    name, observer = f"{registry}/app:1", RecordingObserver()
    repeated_layer = build_layer(make_entry("file", b"content"))
    opaque_layer = build_layer(make_entry("a/.wh..wh..opq"), make_entry("a/new"), make_entry(".wh.file"))
    layers = [repeated_layer, build_layer(make_entry("a/old")), opaque_layer, repeated_layer]
    digest = publish_image(name, layers, env={"A": "b=c"})
    image = get_image(name, observer=observer)
    assert (image.id, image.env, image.differences) == (digest, {"A": "b=c"}, ())
    paths = sorted(str(path.relative_to(image.layer)) for path in image.layer.rglob("*"))
    assert paths == ["root", "root/a", "root/a/new", "root/file"]
    assert stat.S_IMODE((cache / layout.CacheDirectory.UNPACKED_IMAGES).stat().st_mode) == 0o700
    assert list(observer.fractions) == ["pulling", "unpacking"]
    assert all(0 <= fraction <= 1 for values in observer.fractions.values() for fraction in values)
    with forbid_processes():
        assert get_image(name) == image


def test_platform_must_match(registry):
    layers = {arch: [build_layer(make_entry("file", arch.encode()))] for arch in ("x86_64", "aarch64")}
    index_digest, digests = publish_index(f"{registry}/multi:1", layers)
    for arch, digest in digests.items():
        image = get_image(f"{registry}/multi:1@{index_digest}", arch)
        assert (image.id, read_file(image), image.differences) == (digest, arch, ())
    with pytest.raises(ImageUnavailable, match="has no image for linux/s390x"):
        get_image(f"{registry}/multi:1", "s390x")
    assert publish_image(f"{registry}/single:1", layers["x86_64"], arch="x86_64") == digests["x86_64"]
    with pytest.raises(ImageUnavailable, match="for linux/x86_64, not linux/aarch64"):
        get_image(f"{registry}/single:1", "aarch64")


def test_digest_takes_precedence_and_refresh_updates_the_tag(registry):
    name = f"{registry}/app:1"
    digest = publish_image(name, [build_layer(make_entry("file", b"first"))])
    first_image = get_image(name)
    publish_image(name, [build_layer(make_entry("file", b"second"))])
    assert get_image(name) == first_image
    assert read_file(get_image(name, refresh=True)) == "second"
    assert get_image(f"{name}@{digest}") == first_image
    assert read_file(first_image) == "first"


def test_missing_digest_falls_back_to_the_tag(proxy):
    name = f"{proxy.image}@{MISSING_DIGEST}"
    image = get_image(name)
    [difference] = image.differences
    assert (difference.aspect, difference.ci, difference.local) == ("image", name, proxy.image)
    with forbid_processes():
        assert get_image(name) == image
    with pytest.raises(ImageUnavailable, match=r"has no image .*/app:2$"):
        get_image(f"{proxy.address}/app:2@{MISSING_DIGEST}")


def test_invalid_name_is_reported():
    with pytest.raises(ImageUnavailable, match="could not parse reference"):
        get_image(f"127.0.0.1:{find_free_port()}/Invalid Name")


@pytest.mark.parametrize(
    "transform",
    [lambda blob: blob[:-20], lambda blob: blob[:4] + b"\1" + blob[5:]],
    ids=["truncated", "corrupt"],
)
def test_damaged_download_leaves_no_files(proxy, cache, transform):
    proxy.transform_layer = transform
    with pytest.raises(ImageUnavailable, match="layers could not be downloaded"):
        get_image(proxy.image)
    assert list_store_directories(cache) == []
    proxy.transform_layer = bytes
    assert read_file(get_image(proxy.image)) == "first"


def test_truncated_archive_leaves_no_files(registry, cache):
    publish_image(f"{registry}/app:1", [build_layer(make_entry("file", bytes(5000)))[:2000]])
    with pytest.raises(ImageUnavailable, match="could not be unpacked"):
        get_image(f"{registry}/app:1")
    assert list_store_directories(cache) == []


def test_stalled_download_times_out(proxy, monkeypatch):
    monkeypatch.setattr(crane, "READ_TIMEOUT_SECONDS", 1)
    finished = threading.Event()
    proxy.transform_layer = lambda blob: finished.wait() and b""
    with contextlib.ExitStack() as stack, pytest.raises(ImageUnavailable, match="timed out"):
        stack.callback(finished.set)
        get_image(proxy.image)


@pytest.mark.parametrize("phase", ["pulling", "unpacking"])
def test_stopped_pull_leaves_no_files(proxy, cache, phase):
    stop, observer = threading.Event(), SilentObserver()
    observer.report_progress = lambda cell, doing, fraction=None: (
        fraction is not None and phase in doing and stop.set()
    )
    with pytest.raises(Stopped):
        get_image(proxy.image, stop=stop, observer=observer)
    assert list_store_directories(cache) == []


def test_killed_pull_is_listed_as_a_leftover_and_repeated(proxy, cache):
    with subprocess.Popen([sys.executable, "-c", PULL_SCRIPT, proxy.image]) as process:
        proxy.transform_layer = lambda blob: process.kill() or b""
    assert [entry.kind for entry in list_entries(cache)] == [EntryKind.LEFTOVER]
    proxy.transform_layer = bytes
    image = get_image(proxy.image)
    assert list_store_directories(cache) == [image.layer.parent]


def test_concurrent_threads_and_processes_download_once(proxy):
    publish_image(f"{proxy.registry}/app:2", [build_layer(make_entry("file", b"first"))], env={"A": "b=c"})
    proxy.transform_layer = lambda blob: time.sleep(0.5) or blob
    names = [proxy.image, f"{proxy.address}/app:2"]
    with create_context() as context, ThreadPoolExecutor(6) as pool:
        commands = [[sys.executable, "-c", PULL_SCRIPT, name] for name in names]
        outputs = pool.map(lambda command: subprocess.check_output(command, text=True), commands)
        images = pool.map(lambda name: store.get_unpacked_image(name, HOST_ARCH, context, "cell"), names * 2)
        layers = {str(image.layer) for image in images} | {output.strip() for output in outputs}
    assert (len(layers), proxy.layer_request_count) == (1, 1)


def test_large_download_needs_consent(proxy, monkeypatch):
    monkeypatch.setattr(downloads, "CONSENT_THRESHOLD_BYTES", 10)
    with pytest.raises(CellError, match="declined"):
        get_image(proxy.image, observer=RecordingObserver(consents=False))
    assert proxy.layer_request_count == 0
    assert read_file(get_image(proxy.image, observer=RecordingObserver())) == "first"


@pytest.mark.parametrize("source", ["docker", "helper", "podman"])
def test_users_credentials_are_used(proxy, tmp_path, monkeypatch, source):
    proxy.requires_login = True
    docker_config = tmp_path / ".docker" / "config.json"
    docker_config.parent.mkdir()
    docker_config.write_text("{}")
    with pytest.raises(ImageUnavailable, match=f"docker login {proxy.address}"):
        get_image(proxy.image)
    logins = json.dumps({"auths": {proxy.address: {"auth": LOGIN}}})
    if source == "docker":
        docker_config.write_text(logins)
    elif source == "podman":
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
        (tmp_path / "containers").mkdir()
        (tmp_path / "containers" / "auth.json").write_text(logins)
    else:
        docker_config.write_text(json.dumps({"credsStore": "test"}))
        helper = tmp_path / "docker-credential-test"
        helper.write_text("""#!/bin/sh\necho '{"Username": "user", "Secret": "password"}'\n""")
        helper.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert read_file(get_image(proxy.image)) == "first"


def test_users_certificate_authority_is_trusted(proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(crane, "CONNECT_TIMEOUT_SECONDS", 2)
    certificate = tmp_path / "server.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    argv = ["openssl", "req", *options.split(), "-keyout", tmp_path / "key.pem", "-out", certificate]
    subprocess.run(argv, check=True, capture_output=True)
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(certificate, tmp_path / "key.pem")
    with serve_proxy(proxy.registry, tls_context=tls_context) as server:
        with pytest.raises(ImageUnavailable, match="unknown authority"):
            get_image(server.image)
        image = get_image(server.image, indexes=Indexes(certificate=str(certificate)), refresh=True)
    assert read_file(image) == "first"


def test_users_proxy_is_used():
    address = f"127.0.0.1:{find_free_port()}"
    variables = {"HTTPS_PROXY": f"http://{address}", "NO_PROXY": "localhost"}
    with pytest.raises(RegistryUnreachable, match=f"proxyconnect tcp: dial tcp {address}"):
        get_image("registry.invalid/app:1", indexes=Indexes(variables=variables))


def test_unresponsive_registry_times_out_once():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        name = f"127.0.0.1:{listener.getsockname()[1]}/app:1"
        start_time = time.monotonic()
        with pytest.raises(RegistryUnreachable, match="timed out"):
            get_image(f"{name}@{MISSING_DIGEST}", refresh=True)
        assert time.monotonic() - start_time < 2 * crane.CONNECT_TIMEOUT_SECONDS
        with forbid_processes(), pytest.raises(RegistryUnreachable, match="timed out"):
            get_image(name)


@pytest.mark.parametrize("trigger", ["refresh", "interval"])
def test_unreachable_registry_is_retried_only_after_a_trigger(proxy, monkeypatch, trigger):
    cached_image = get_image(proxy.image)
    proxy.shutdown()
    proxy.server_close()
    assert get_image(proxy.image, refresh=True) == cached_image
    other_name = f"{proxy.address}/app:2"
    with forbid_processes(), pytest.raises(RegistryUnreachable, match="connection refused"):
        get_image(other_name)
    with serve_proxy(proxy.registry, proxy.server_port):
        if trigger == "interval":
            monkeypatch.setattr(store, "RETRY_INTERVAL_SECONDS", 0)
        with pytest.raises(ImageUnavailable, match="has no image"):
            get_image(other_name, refresh=trigger == "refresh")


def test_image_is_pruned_unless_a_replay_is_running(proxy, cache):
    get_image(proxy.image)
    with create_context() as context:
        image = store.get_unpacked_image(proxy.image, HOST_ARCH, context, "cell")
        assert prune_cache(cache, older_than=None, max_size=0).removed == []
    removed = prune_cache(cache, older_than=None, max_size=0).removed
    assert [entry.name for entry in removed if entry.kind == EntryKind.IMAGE] == [f"{proxy.image} (unpacked)"]
    assert list((cache / layout.CacheDirectory.UNPACKED_IMAGES).iterdir()) == []
    assert get_image(proxy.image) == image


def test_unprivileged_user_unpacks_and_prunes_inaccessible_files(registry, ordinary_project):
    lower = [
        make_directory("a", 0o555),
        make_entry("a/old"),
        make_directory("a/b", 0),
        make_entry("a/b/c", mode=0),
    ]
    upper = [make_entry("a/.wh.old"), make_entry("a/shadow", b"content", mode=0)]
    publish_image(f"{registry}/app:1", [build_layer(*lower), build_layer(*upper)])
    project = ordinary_project

    def run_python(*arguments):
        return subprocess.check_output(
            [*project.python, *arguments], env=project.env, cwd=project.env["HOME"], text=True
        )

    directory = Path(run_python("-c", PULL_SCRIPT, f"{registry}/app:1").strip()) / "root" / "a"
    modes = {path.name: stat.filemode(path.stat().st_mode) for path in (directory, *directory.iterdir())}
    assert modes == {"a": "dr-xr-xr-x", "b": "d---------", "shadow": "----------"}
    run_python("-m", "pytest_cireplay", "cache", "prune", "--all")
    assert list((project.cache / layout.CacheDirectory.UNPACKED_IMAGES).iterdir()) == []
