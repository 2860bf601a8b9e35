import pytest
from support.joblogs import (
    END,
    EXIT_1,
    format_action_step,
    format_pytest_session,
    format_run_step,
    format_setup_python,
    read_job,
)

from pytest_cireplay.model.ci import Package

SHA = "c" * 40
SITE = "/opt/hostedtoolcache/Python/3.12.9/x64/lib/python3.12/site-packages"
TOOL = format_run_step("pip install tool", "Successfully installed tool-9.0")
TESTS = format_run_step("pytest", format_pytest_session())


def format_satisfied_line(name, version, directory=SITE):
    return f"Requirement already satisfied: {name}>=1 in {directory} (from -r r.txt (line 1)) ({version})"


# In each, the tests have alpha 2.0 and pytest, and nothing else.
JOBS = {
    "upgraded and removed": [
        format_run_step("pip install a", "Successfully installed Alpha-1.0 beta-1.0"),
        format_run_step("pip uninstall -y beta", "  Successfully uninstalled beta-1.0"),
        format_run_step(
            "pip install -U a", "      Successfully uninstalled Alpha-1.0\nSuccessfully installed Alpha-2.0"
        ),
        TESTS,
    ],
    "already there": [format_run_step("pip install a", format_satisfied_line("alpha", "2.0")), TESTS],
    "installed after the tests": [
        format_run_step("pip install a", "Successfully installed alpha-2.0"),
        TESTS,
        TOOL,
    ],
    "another interpreter": [
        format_setup_python(version="3.9.1"),
        TOOL,
        format_setup_python("Successfully installed certifi-1.0"),
        format_run_step("pip install a", "Successfully installed alpha-2.0"),
        TESTS,
    ],
    "build isolation": [
        format_run_step(
            "pip install -v .", "  Successfully installed tool-9.0\nSuccessfully installed alpha-2.0"
        ),
        format_run_step(
            "python -m build", "* Creating isolated environment: venv+pip...\nSuccessfully installed tool-9.0"
        ),
        TESTS,
    ],
    "docker build": [
        format_run_step("pip install a", "Successfully installed alpha-2.0"),
        format_run_step("docker build .", "Step 1/2 : FROM python\nSuccessfully installed alpha-1.0"),
        format_run_step("docker buildx build .", "#6 2.4 Successfully installed alpha-1.0"),
        TESTS,
    ],
    "venv": [
        TOOL,
        format_run_step(
            "python -m venv env\nsource env/bin/activate\npip install a", "Successfully installed alpha-2.0"
        ),
        format_run_step("env/bin/pytest", format_pytest_session()),
    ],
    "pip list": [
        format_run_step("pip list", "Package Version\n------- -------\nalpha   2.0\ntook 3 s"),
        TESTS,
    ],
    "pip freeze": [
        format_run_step("cat r.txt", "tool==9.0"),
        format_run_step("pip freeze", "alpha==2.0"),
        TESTS,
    ],
    "collect_env": [format_run_step("python -m torch.utils.collect_env", "[pip3] alpha==2.0"), TESTS],
    "uv": [
        TOOL,
        format_run_step("uv sync", "Installed 2 packages in 1ms\n + alpha==1.0\n + beta==1.0"),
        format_run_step(
            "uv sync",
            "Uninstalled 2 packages in 1ms\nInstalled 1 package in 1ms",
            " - alpha==1.0\n + alpha==2.0\n - beta==1.0",
        ),
        format_run_step(
            "uv tool install t", "Installed 1 package in 1ms\n + tool==9.0\nInstalled 1 executable: tool"
        ),
        format_run_step("uv run pytest", format_pytest_session()),
    ],
    "uv pip --system": [
        format_run_step("uv pip install --system a", "Installed 1 package in 1ms\n + alpha==2.0"),
        TESTS,
    ],
    "poetry": [
        TOOL,
        format_run_step(
            "poetry install", "Creating virtualenv a-py3.12 in /c\n  \u2022 Updating alpha (1.0 -> 2.0)"
        ),
        format_run_step(
            "poetry install", "  - Installing beta (1.0): Skipped for the following reason: Not needed"
        ),
        format_run_step("poetry run pytest", format_pytest_session()),
    ],
    "pdm": [
        TOOL,
        format_run_step("pdm install", "  \u2714 Install alpha 2.0 successful"),
        format_run_step("pdm run pytest", format_pytest_session()),
    ],
    "tox 3": [
        TOOL,
        format_run_step("tox", "py312 installed: alpha==2.0,pytest==8.4.1", format_pytest_session()),
    ],
    "tox 4, the environment that failed": [
        TOOL,
        format_run_step(
            "tox",
            ".pkg: freeze> python -m pip freeze\n.pkg: hatchling==1.0",
            "new: freeze> python -m pip freeze\nnew: alpha==2.0\nnew: commands[0]> pytest",
            format_pytest_session("test_a.py::test_a"),
            "old: freeze> python -m pip freeze\nold: alpha==1.0\nold: commands[0]> pytest",
            format_pytest_session(),
            EXIT_1,
        ),
    ],
    "nox": [
        TOOL,
        format_run_step(
            "nox -v",
            "nox > Running session tests\nnox > Creating virtual environment (uv) using python in .nox/tests",
            "Successfully installed alpha-2.0",
            format_pytest_session(),
        ),
    ],
    "conda": [
        format_run_step(
            "conda update conda",
            "  environment location: /usr/share/miniconda\nSuccessfully installed tool-9.0",
        ),
        format_run_step(
            "conda install a",
            "  environment location: /usr/share/miniconda/envs/test\n",
            "The following NEW packages will be INSTALLED:\n",
            "  alpha    conda-forge/noarch::alpha-1.0-pyhd8ed1ab_0",
            "  zlib     pkgs/main/linux-64::zlib-1.3-h5e_0\n",
            "The following packages will be UPDATED:\n",
            "  alpha    1.0-pyhd8ed1ab_0 --> 2.0-pyhd8ed1ab_0",
        ),
        TESTS,
    ],
    "micromamba": [
        format_action_step(
            "mamba-org/setup-micromamba@v2",
            "  Prefix: /m/envs/t\n  Package  Version  Build  Channel  Size\n\u2500\u2500\u2500\n  Install:\n",
            "  + alpha  2.0  py312h1_0  conda-forge  1MB\n  + python_abi  3.12  5_cp312  conda-forge  1kB",
        ),
        TESTS,
    ],
}


@pytest.mark.parametrize("kind", JOBS)
def test_the_packages_are_those_that_the_tests_had(kind):
    packages = read_job(*JOBS[kind], END).packages
    assert {name: package.version for name, package in packages.items()} == {
        "alpha": "2.0",
        "pytest": "8.4.1",
    }


@pytest.mark.parametrize("command", ["tox -q", "hatch test", "poetry run pytest", "uv run pytest"])
def test_base_environment_does_not_replace_unlisted_environment(command):
    assert list(read_job(TOOL, format_run_step(command, format_pytest_session()), END).packages) == ["pytest"]


@pytest.mark.parametrize(
    ("output", "origin", "url"),
    [
        (
            f"Collecting git+https://h.example/o/repo.git@main\n"
            f"  Resolved https://h.example/o/repo.git to commit {SHA}",
            "git",
            f"git+https://h.example/o/repo.git@{SHA}",
        ),
        (
            "Collecting alpha@ git+ssh://git@h.example/o/r#subdirectory=a (from demo)\n"
            f"  Resolved ssh://****@h.example/o/r to commit {SHA}",
            "git",
            f"git+ssh://git@h.example/o/r@{SHA}#subdirectory=a",
        ),
        ("Collecting https://h.example/alpha-2.0.tar.gz", "url", "https://h.example/alpha-2.0.tar.gz"),
        ("Obtaining file:///home/runner/work/demo/demo", "local", None),
        ("Processing d:\\a\\demo\\demo", "local", None),
        ("Processing ./dist/alpha-2.0-py3-none-any.whl", "artifact", None),
        ("Processing /home/runner/.cache/pip/wheels/a/alpha-2.0-py3-none-any.whl", "index", None),
    ],
)
def test_package_origin_is_parsed_from_pip(output, origin, url):
    job = read_job(
        format_run_step(
            "pip install a", output, "Collecting beta", "Successfully installed alpha-2.0 beta-1.0"
        )
    )
    assert job.packages["alpha"] == Package(name="alpha", version="2.0", origin=origin, url=url)
    assert job.packages["beta"] == Package(name="beta", version="1.0")


def test_index_applies_to_one_command():
    index = "https://wheels.example/nightly/cpu"
    wheel = f"{index}/beta_core-1.0.dev20260301%2Bcpu-py3-none-any.whl"
    job = read_job(
        format_run_step(
            "pip install ...",
            f"Looking in indexes: {index}\n  Downloading {wheel}.metadata (1 kB)\nDownloading {wheel} (9 kB)",
            "Successfully installed beta-core-1.0.dev20260301+cpu",
            format_satisfied_line("beta_core", "1.0.dev20260301+cpu"),
            "Downloading alpha-2.0-py3-none-any.whl (1 kB)\nSuccessfully installed alpha-2.0",
        )
    )
    assert list(job.packages.values()) == [
        Package(name="alpha", version="2.0"),
        Package(name="beta-core", version="1.0.dev20260301+cpu", url=wheel, index=index),
    ]


def test_download_counts_only_in_truncated_log():
    wheel = "https://wheels.example/beta-1.0%2Bcpu-py3-none-any.whl"
    download = f"Downloading {wheel} (1 kB)"
    assert read_job(download).packages == {"beta": Package(name="beta", version="1.0+cpu", url=wheel)}
    assert not read_job(format_run_step("pip install beta", download, EXIT_1)).packages


def test_package_origin_is_parsed_from_uv():
    job = read_job(
        format_run_step(
            "uv pip install --index-url https://wheels.example/cpu a",
            f"Installed 3 packages in 1ms\n + a==1+cpu\n + b==1 (from git+https://h.example/b@{SHA})",
            " + c==1 (from file:///home/runner/work/c/c)",
        )
    )
    assert [(each.origin, each.url, each.index) for each in job.packages.values()] == [
        ("index", None, "https://wheels.example/cpu"),
        ("git", f"git+https://h.example/b@{SHA}", None),
        ("local", None, None),
    ]


def test_conda_packages_use_pypi_names():
    listing = (
        "# packages in environment at /opt/conda/envs/t:\n#\n# Name  Version  Build  Channel\n"
        "alpha  2.0  pypi_0  pypi\nopenssl  3.0  h1_0\npython  3.11.8  h1_0\n"
        "pytorch  2.4.0  py3.11_cpu_0  pytorch"
    )
    job = read_job(
        format_setup_python(),
        format_run_step("conda list", listing),
        format_run_step("pytest -q", "1 passed in 0.1s"),
    )
    assert {name: each.origin for name, each in job.packages.items()} == {"alpha": "index", "torch": "conda"}
    assert job.python == "3.11.8"


def test_plugins_are_named_only_where_their_distribution_is_known():
    job = read_job(
        format_run_step("pytest", "=== test session starts ===\nplugins: cov-6.0.0, anyio-4.9.0, obscure-1.0")
    )
    assert list(job.packages) == ["anyio", "pytest-cov"]
