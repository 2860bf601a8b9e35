from datetime import date

import pytest

from pytest_cireplay.errors import CellError
from pytest_cireplay.experiments.releases import list_releases
from pytest_cireplay.model.bisect import JobIndexes
from pytest_cireplay.model.settings import Indexes

PAGE = """
<a href="../../files/my_lib-1.10-py3-none-any.whl#sha256=00" data-upload-time="2024-02-03T04:05:06.7Z">a</a>
<a href="my-lib-1.9.tar.gz">b</a>
<a href="my_lib-2.0%2Bcpu-py3-none-any.whl" data-requires-python="&gt;=3.9">c</a>
<a href="my_lib-3.0-py3-none-any.whl" data-yanked="">d</a>
<a href="my_lib-4.0-py3-none-any.whl" data-requires-python="&gt;=3.12">e</a>
<a href="my_lib_more-5.0-py3-none-any.whl">f</a> <a href="my_lib-6.0.win32.exe">g</a>
"""


def summarize_releases(**indexes):
    releases = list_releases("my-lib", Indexes(**indexes), JobIndexes(), "3.11.4")
    return [(release.version, release.date and release.date.date(), release.usable) for release in releases]


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "simple" / "my-lib").mkdir(parents=True)
    (tmp_path / "simple" / "my-lib" / "index.html").write_text(PAGE, encoding="utf-8")
    return (tmp_path / "simple").as_uri()


def test_html_page_gives_versions_dates_and_usability(directory):
    assert summarize_releases(default=directory) == [
        ("1.9", None, True),
        ("1.10", date(2024, 2, 3), True),
        ("2.0+cpu", None, True),
        ("3.0", None, False),
        ("4.0", None, False),
    ]


def test_pip_indexes_are_merged_and_first_uv_index_wins(directory, index):
    index.add("my-lib", "1.9", uploaded="2023-01-01")
    assert summarize_releases(default=directory, preferred=(index.url,)) == [("1.9", date(2023, 1, 1), True)]
    assert summarize_releases(default=directory, extra=(index.url,))[:2] == [
        ("1.9", date(2023, 1, 1), True),
        ("1.10", date(2024, 2, 3), True),
    ]
    assert summarize_releases(find_links=(index.directory.as_uri(),), no_index=True) == [("1.9", None, True)]


def test_credentials_come_from_url_or_uv_variables(index):
    index.add("my-lib", "1.0")
    index.credentials = "me:secret"
    variables = {"UV_INDEX_OUR_OWN_USERNAME": "me", "UV_INDEX_OUR_OWN_PASSWORD": "secret"}
    assert summarize_releases(default=index.url.replace("://", "://me:secret@")) == [("1.0", None, True)]
    assert summarize_releases(default=f"our-own={index.url}", variables=variables) == [("1.0", None, True)]
    with pytest.raises(CellError, match="HTTP 401"):
        summarize_releases(default=index.url)
