"""A package index on loopback (PEP 691), which replaces PyTorch's or a company's."""

import base64
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from support.wheels import make_wheel


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # uv opens 50 connections at once.


class Index:
    def __init__(self, directory, host="127.0.0.1"):
        self.directory = directory
        self.files = {}  # each project's name, to its wheels and their upload times
        self.sizes = {}  # what it claims of a file
        self.stall_downloads = None  # an Event that downloads wait for
        self.requests = []
        self.credentials = None  # "user:password" makes it ask for them
        self.cache_control = "no-store"
        self.before_answer = lambda path: None
        self._server = _Server((host, 0), self._create_handler())
        self.url = f"http://{host}:{self._server.server_port}/simple"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, name, version, *, uploaded=None, **wheel):
        """`uploaded` is a date. Without one the file has no upload time, as on many mirrors."""
        path = make_wheel(self.directory, name, version, **wheel)
        self.files.setdefault(name, []).append((path, uploaded))
        return path

    def get_url_with_login(self, credentials):
        return self.url.replace("://", f"://{credentials}@")

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path):
        _, kind, name = [*unquote(path).rstrip("/").split("/"), "", ""][:3]
        if kind == "files" and name.endswith(".metadata"):
            with zipfile.ZipFile(self.directory / name.removesuffix(".metadata")) as wheel:
                return (
                    200,
                    "text/plain",
                    wheel.read(next(n for n in wheel.namelist() if n.endswith("/METADATA"))),
                )
        if kind == "files" and (self.directory / name).is_file():
            return 200, "application/octet-stream", (self.directory / name).read_bytes()
        if kind != "simple" or name not in self.files:
            return 404, "text/plain", b""
        files = [
            {"filename": wheel.name, "url": f"/files/{quote(wheel.name)}", "hashes": {}}
            | {
                "size": self.sizes.get(wheel.name, wheel.stat().st_size),
                "core-metadata": wheel.suffix == ".whl",
            }
            | ({"upload-time": f"{uploaded}T12:00:00Z"} if uploaded else {})
            for wheel, uploaded in self.files[name]
        ]
        page = {"meta": {"api-version": "1.1"}, "name": name, "files": files}
        return 200, "application/vnd.pypi.simple.v1+json", json.dumps(page).encode()

    def _create_handler(self):
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                index.requests.append(self.path)
                index.before_answer(self.path)
                status, kind, body = index._answer(self.path)
                expected = f"Basic {base64.b64encode((index.credentials or '').encode()).decode()}"
                if index.credentials and self.headers["Authorization"] != expected:
                    status, body = 401, b""
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Cache-Control", index.cache_control)
                self.end_headers()
                if index.stall_downloads and self.path.endswith(".whl"):
                    index.stall_downloads.wait(60)
                self.wfile.write(body if self.command == "GET" else b"")

            do_HEAD = do_GET

            def log_message(self, *arguments):
                pass

        return Handler
