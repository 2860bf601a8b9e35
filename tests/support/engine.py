"""A fake container engine on a Unix socket, which answers only `/version` and `/info`."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer


class EngineHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps(self.server.documents[self.path.rpartition("/")[2]]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serve_engine(socket_path, *, info_arch="x86_64", version_arch="amd64"):
    """Serve at `socket_path`, and yield the address."""
    socket_path.parent.mkdir(parents=True, exist_ok=True)
    with ThreadingUnixStreamServer(str(socket_path), EngineHandler) as server:
        server.documents = {
            "version": {"ApiVersion": "1.44", "Arch": version_arch},
            "info": {"OSType": "linux", "Architecture": info_arch},
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"unix://{socket_path}"
        finally:
            server.shutdown()
