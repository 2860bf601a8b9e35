import pytest

from pytest_cireplay.conventions.runners import parse_runner_platform


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("ubuntu-latest", ("linux", "x86_64", False)),
        ("Ubuntu-24.04-arm", ("linux", "aarch64", False)),
        ("ubuntu-20.04-m60", ("linux", "x86_64", True)),
        ("macos-13", ("macos", "x86_64", False)),
        ("macos-14", ("macos", "aarch64", False)),
        ("macos-15-intel", ("macos", "x86_64", False)),
        ("macos-14-large", ("macos", "x86_64", False)),
        ("macos-13-xlarge", ("macos", "aarch64", False)),
        ("macos-m1-stable", ("macos", "aarch64", False)),
        ("windows-11-arm64-preview", ("windows", "aarch64", False)),
        ("windows.g4dn.xlarge", ("windows", "x86_64", True)),
        ("lf.linux.2xlarge", ("linux", "x86_64", False)),
        ("linux.arm64.m7g.4xlarge", ("linux", "aarch64", False)),
        ("linux.g5.4xlarge.nvidia.gpu", ("linux", "x86_64", True)),
        ("self-hosted, Linux, X64, gpu", ("linux", "x86_64", True)),
        ("self-hosted", (None, None, False)),
    ],
)
def test_platform_is_parsed_from_runner_label(label, expected):
    assert parse_runner_platform(label) == expected
