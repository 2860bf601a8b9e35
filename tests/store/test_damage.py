"""`--ci-refresh` replaces a download that was damaged in the cache."""

import shutil

import pytest

pytestmark = pytest.mark.sandbox


@pytest.mark.slow
def test_refresh_fetches_a_damaged_download_again(project, index, tmp_path):
    project.env["CIREPLAY_CACHE_DIR"] = str(tmp_path / "damaged")
    cache = project.cache
    index.cache_control = "max-age=3600"
    index.add("cireplay-a", "1.0")
    install = f'"$CIREPLAY_UV" pip install --target ~/lib --index-url {index.url} cireplay-a'
    project.workflow(install, "PYTHONPATH=~/lib python -c 'import cireplay_a'")
    first = project.run("--ci-network=host")
    assert first.code == 0, first.text

    [module] = cache.glob("downloads/**/cireplay_a*.py")
    module.write_text('{"half')
    shutil.rmtree(cache / "layers")
    damaged = project.run("--ci-network=host")
    assert (damaged.code, "SyntaxError" in damaged.out) == (1, True), damaged.text

    refreshed = project.run("--ci-network=host", "--ci-refresh")
    assert refreshed.code == 0, refreshed.text
