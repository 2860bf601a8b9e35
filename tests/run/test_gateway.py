"""The gateway adds the user's credentials to a cell's index and proxy requests, and to nothing else."""

import http.client
import threading
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import requests

from pytest_cireplay.model.settings import Indexes
from pytest_cireplay.run.gateway import Gateway


@pytest.fixture
def gateway(index, tmp_path, monkeypatch):
    index.credentials = "user:hunter2"
    index.add("a", "1.0")
    (tmp_path / "netrc").write_text("machine localhost login user password hunter2")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    variables = {"UV_INDEX_MY_OWN_USERNAME": "user", "UV_INDEX_MY_OWN_PASSWORD": "hunter2"}
    with ExitStack() as stack:
        yield Gateway(Indexes(variables=variables), "127.0.0.1", stack, tmp_path / "gateway.json")


@pytest.mark.parametrize(
    "form", ["http://user:hunter2@127.0.0.1", "my-own=http://127.0.0.1", "http://localhost"]
)
def test_credentials_from_url_variable_or_netrc_grant_access_only_to_index(gateway, index, form):
    url = gateway.get_index_url(index.url.replace("http://127.0.0.1", form))
    origin = url.removesuffix("/simple")
    assert "hunter2" not in url
    [file] = requests.get(f"{url}/a/").json()["files"]
    assert requests.get(origin + file["url"]).content == (index.directory / file["filename"]).read_bytes()

    index.requests.clear()
    assert requests.get(f"{origin}/admin").status_code == 403
    assert requests.get(f"{url}/%2e%2e%2fadmin").status_code == 403
    assert requests.put(f"{url}/a/").status_code == 501
    assert requests.get(f"http://127.0.0.1:{urlsplit(url).port}/simple/a/").status_code == 401
    assert index.requests == []


def test_find_links_page_is_served_at_its_path(gateway, index):
    assert (
        requests.get(gateway.get_index_url(index.get_url_with_login("user:hunter2") + "/a")).status_code
        == 200
    )


def test_next_run_gets_same_url_unless_port_is_in_use(index, tmp_path):
    def get_url(stack):
        return Gateway(Indexes(), "127.0.0.1", stack, tmp_path / "gateway.json").get_index_url(
            index.get_url_with_login("a:b")
        )

    with ExitStack() as stack:
        first = get_url(stack)
    with ExitStack() as stack:
        assert get_url(stack) == first
        assert get_url(stack) != first


def test_each_proxy_request_gets_credentials(gateway):
    logins = []

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            logins.append((self.command, self.headers["Proxy-Authorization"]))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.send_header("Connection", self.headers["Connection"] or "keep-alive")
            self.end_headers()

        do_CONNECT = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        url = urlsplit(gateway.get_proxy_url(f"http://a:b@127.0.0.1:{proxy.server_port}"))
        with closing(http.client.HTTPConnection(url.netloc)) as connection:
            for method, target in [*[("GET", "http://index.invalid/")] * 2, ("CONNECT", "index.invalid:443")]:
                connection.request(method, target, headers={"Connection": "keep-alive"})
                connection.getresponse().read()
        proxy.shutdown()
    assert logins == [(method, "Basic YTpi") for method in ("GET", "GET", "CONNECT")]


def test_engine_host_name_maps_to_loopback_server(index, tmp_path):
    index.credentials = "user:hunter2"
    index.add("a", "1.0")
    indexes = Indexes(variables={"HTTPS_PROXY": "http://proxy.example:3128"})
    with ExitStack() as stack:
        gateway = Gateway(indexes, "host.docker.internal", stack, tmp_path / "gateway.json")
        url = gateway.get_index_url(index.get_url_with_login("user:hunter2"))
        assert urlsplit(url).hostname == "host.docker.internal"
        assert requests.get(f"{url.replace('host.docker.internal', '127.0.0.1')}/a/").status_code == 200
        assert gateway.get_proxy_variables()["NO_PROXY"] == "127.0.0.1,localhost,host.docker.internal"
