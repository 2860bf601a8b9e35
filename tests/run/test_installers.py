"""Index options keep pip's semantics, the user's settings apply, and the date limits unpinned packages."""

from support.index import Index
from support.wheels import make_wheel

TEST = {"test_a.py": "def test_a(): pass"}


def write_requirements(project, *requirements):
    return project.write({**TEST, "pyproject.toml": f"[tool.cireplay]\ninstall = {list(requirements)}"})


def get_test_packages(result):
    assert result.cell["outcome"] == "passed", result.text
    return {
        name: version
        for name, version in result.cell["packages"].items()
        if name.startswith(("cireplay-", "torch"))
    }


def test_index_and_pre_options_apply_only_to_installation_command(project, index):
    index.add("torch", "2.0+cpu")
    index.add("torch", "2.1.dev1+cpu")
    index.add("pytest", "99.0")
    line = "pip3 install --pre torch --index-url https://wheels.invalid/whl/nightly/cpu"
    project.write(TEST).matrix({"installation": line})
    env = {"PIP_CONFIG_FILE": "/dev/null", "PIP_FIND_LINKS": None}
    result = project.replay("--ci-index", f"https://wheels.invalid/*={index.url}", env=env)
    assert get_test_packages(result) == {"torch": "2.1.dev1+cpu"}
    assert not any("pytest" in path for path in index.requests)
    assert result.differences("index")[0]["local"] == index.url


def test_best_version_across_extra_indexes_is_installed(project, index, tmp_path):
    extra = Index(tmp_path / "extra")
    index.add("cireplay-alpha", "2.0")
    extra.add("cireplay-alpha", "1.0")
    extra.add("cireplay-beta", "1.0+cpu")
    line = f"pip install cireplay-alpha==2.0 cireplay-beta==1.0 -i {index.url} --extra-index-url {extra.url}"
    overrides = [f"--ci-index={url}={url}" for url in (index.url, extra.url)]
    result = project.write(TEST).matrix({"installation": line}).replay(*overrides)
    extra.close()
    assert get_test_packages(result) == {"cireplay-alpha": "2.0", "cireplay-beta": "1.0+cpu"}


def test_pip_and_uv_use_private_indexes_and_directories(request, project, index, tmp_path, place):
    other = Index(tmp_path / "other")
    for server, name in ((index, "cireplay-a"), (other, "cireplay-b")):
        server.credentials = "user:hunter2"
        server.add(name, "1.0")
    make_wheel(tmp_path / "links", "cireplay-c", "1.0")
    (tmp_path / "pip.conf").write_text(f"[install]\nindex_url = {index.get_url_with_login('user:hunter2')}\n")
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{other.get_url_with_login("user:hunter2")}"\n')
    env = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "UV_CONFIG_FILE": str(tmp_path / "uv.toml")}
    env |= {"PIP_FIND_LINKS": str(tmp_path / "links"), "PIP_EXTRA_INDEX_URL": " "}
    if "--ci-network=none" in place:
        place = (*place, f"--ci-network={request.getfixturevalue('bridge')}")
    names = "cireplay-a cireplay-b cireplay-c"
    project.workflow(
        f'"$CIREPLAY_UV" pip install --python "$(command -v python)" --target by-uv {names}',
        'echo "KEPT=$(sed -n "s/^index-url = //p" /etc/xdg/pip/pip.conf)" >> "$GITHUB_ENV"',
        f'pip install --index-url "$KEPT" {names} && test -f by-uv/cireplay_b.py',
    )
    cold, warm = project.run(*place, env=env), project.run(*place, env=env)
    other.close()
    assert get_test_packages(cold) == get_test_packages(warm) == dict.fromkeys(names.split(), "1.0")
    assert warm.cell["environment_age"] is not None
    assert "hunter2" not in warm.text + project.report.read_text()


def test_date_limits_unpinned_packages(project, index):
    for name in ("cireplay-free", "cireplay-pinned"):
        index.add(name, "1.0", uploaded="2025-01-10")
        index.add(name, "2.0", uploaded="2025-06-01")
    write_requirements(project, "cireplay-free", "cireplay-pinned==2.0").matrix()
    result = project.replay("--ci-as-of", "2025-06-01", env={"PIP_EXTRA_INDEX_URL": index.url})
    assert get_test_packages(result) == {"cireplay-free": "1.0", "cireplay-pinned": "2.0"}
    assert result.cell["packages"]["pytest"] == "8.3.5"


def test_index_without_upload_times_is_fallback_and_reported_as_difference(project, index):
    index.add("cireplay-undated", "1.0")
    index.add("six", "99.0")
    result = (
        write_requirements(project, "cireplay-undated", "six")
        .matrix()
        .replay("--ci-as-of", "2025-06-01", env={"PIP_EXTRA_INDEX_URL": index.url})
    )
    assert get_test_packages(result) == {"cireplay-undated": "1.0"}
    assert result.cell["packages"]["six"] == "1.17.0"
    assert [difference["name"] for difference in result.differences("index")] == ["cireplay-undated"]


def test_find_links_directory_does_not_supply_release_after_date(project, tmp_path):
    make_wheel(tmp_path / "links", "six", "1.17.0")
    result = (
        write_requirements(project, "six")
        .matrix()
        .replay("--ci-as-of", "2024-06-01", env={"PIP_FIND_LINKS": str(tmp_path / "links")})
    )
    assert result.cell["packages"]["six"] == "1.16.0"


def test_explicit_requirement_never_falls_back_to_another_version(project):
    result = write_requirements(project, "six==1.16.99").matrix().replay()
    assert (result.code, result.cell["outcome"]) == (1, "error")
    assert "six==1.16.99" in result.cell["reason"]


def test_unused_package_axis_is_a_difference(project):
    result = write_requirements(project, "six==1.17.0").matrix({"six": "1.16"}).replay()
    assert [(difference["ci"], difference["local"]) for difference in result.differences("package")] == [
        ("1.16", "1.17.0")
    ]
