"""A job with no date is pinned to the time of its first install, for an hour."""

from datetime import datetime

import pytest
from support.cache import expire_package_cutoffs
from support.project import PYTHON

pytestmark = pytest.mark.sandbox

SETUP = [
    {"uses": "actions/setup-python@v5", "with": {"python-version": PYTHON}},
    {"uses": "astral-sh/setup-uv@v6"},
]


@pytest.fixture(params=["pip install", "uv pip install --system"])
def run_with_requirements(request, project, index):
    """A function that replays a job with the given requirements, and returns the Outcome."""
    project.workflow(*SETUP, f"{request.param} -r requirements.txt --index-url {index.url}", "true")

    def run(requirements, *options):
        project.write({"requirements.txt": requirements})
        return project.run(f"--index={index.url}={index.url}", *options)

    return run


def test_reinstall_gets_a_new_release_only_if_required_expired_or_refreshed(
    project, index, run_with_requirements
):
    def get_version(*arguments):
        return run_with_requirements(*arguments).cell["packages"]["cireplay-a"]

    index.add("cireplay-a", "1.0", uploaded="2020-01-01")
    first = run_with_requirements("cireplay-a")
    cutoff_time = datetime.fromisoformat(first.cell["packages_as_of"])
    assert f"packages as of {cutoff_time:%Y-%m-%d %H:%M} UTC" in first.out

    index.add("cireplay-a", "2.0", uploaded="2099-01-01")
    assert get_version("cireplay-a>=1") == "1.0"
    assert get_version("cireplay-a>=2") == "2.0"
    assert get_version("cireplay-a") == "1.0"
    expire_package_cutoffs(project.cache)
    assert get_version("cireplay-a") == "2.0"
    index.add("cireplay-a", "3.0", uploaded="2099-01-01")
    assert get_version("cireplay-a", "--refresh") == "3.0"


def test_file_without_an_upload_time_is_not_hidden(index, run_with_requirements):
    index.add("cireplay-a", "1.0", uploaded="2020-01-01")
    index.add("cireplay-a", "2.0")
    first, second = run_with_requirements("cireplay-a").cell, run_with_requirements("cireplay-a>=1").cell
    assert (first["packages"]["cireplay-a"], second["packages"]["cireplay-a"]) == ("2.0", "2.0")
    assert second["differences"] == first["differences"]
