"""A token goes only to its own host. These tests make no request."""

import sys

import pytest
from support.github import TOKENS

from pytest_cireplay.errors import CIReplayError
from pytest_cireplay.sources.github.server import find_server

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for gh is a shell script")

SERVER = "https://git.example.test/api/v3"
# As gh does, it answers with a variable for any host, and else with what `gh auth login` has stored.
GH = """#!/bin/sh
[ -n "$GH_ENTERPRISE_TOKEN" ] && echo "$GH_ENTERPRISE_TOKEN" && exit
case $4 in github.com | known.example.test | known.ghe.com) echo "stored-for-$4" ;; *) exit 1 ;; esac
"""


@pytest.fixture(autouse=True)
def all_tokens(monkeypatch, tmp_path):
    (tmp_path / "gh").write_text(GH, encoding="utf-8")
    (tmp_path / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("GH_HOST", "GITHUB_API_URL"):
        monkeypatch.delenv(name, raising=False)
    for name in TOKENS:
        monkeypatch.setenv(name, name)


@pytest.mark.parametrize(
    ("host", "variables", "api", "token"),
    [
        ("github.com", {}, "https://api.github.com", "GH_TOKEN"),
        ("www.github.com", {"GH_TOKEN": ""}, "https://api.github.com", "GITHUB_TOKEN"),
        ("github.com", {"GH_TOKEN": "", "GITHUB_TOKEN": ""}, "https://api.github.com", "stored-for-github.com"),
        ("github.com", {"GITHUB_API_URL": SERVER}, "https://api.github.com", "GH_TOKEN"),
        ("git.example.test", {"GITHUB_API_URL": SERVER}, SERVER, "GH_ENTERPRISE_TOKEN"),
        ("git.example.test", {"GH_HOST": "git.example.test", "GH_ENTERPRISE_TOKEN": ""}, SERVER, "GITHUB_ENTERPRISE_TOKEN"),
        ("git.example.test", {"GITHUB_API_URL": SERVER, "GH_ENTERPRISE_TOKEN": "", "GITHUB_ENTERPRISE_TOKEN": ""}, SERVER, ""),
        ("known.example.test", {}, "https://known.example.test/api/v3", "stored-for-known.example.test"),
        ("acme.ghe.com", {"GITHUB_API_URL": "https://api.acme.ghe.com"}, "https://api.acme.ghe.com", "GH_TOKEN"),
        ("known.ghe.com", {}, "https://api.known.ghe.com", "stored-for-known.ghe.com"),
    ],
)  # fmt: skip
def test_each_host_has_its_own_api_and_token(monkeypatch, host, variables, api, token):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    server = find_server(host)
    assert (server.api, server.token) == (api, token)


@pytest.mark.parametrize(
    ("host", "api", "advice"),
    [
        ("github.com.example.test", "", "GITHUB_API_URL=https://github.com.example.test/api/v3"),
        ("other.example.test", SERVER, "gh auth login --hostname other.example.test"),
        ("acme.ghe.com", "", r"GITHUB_API_URL=https://api.acme.ghe.com\.$"),
        ("github.com", "http://git.example.test/api/v3", "https URL"),
    ],
)
def test_unconfigured_host_is_rejected(monkeypatch, host, api, advice):
    monkeypatch.setenv("GITHUB_API_URL", api)
    with pytest.raises(CIReplayError, match=advice):
        find_server(host)
