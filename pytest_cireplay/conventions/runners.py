"""Infers the OS, architecture and accelerator from a runner label."""

import re

from pytest_cireplay.model.ci import OS, Accelerator

_WORD = re.compile(r"x86[_-]64|[a-z0-9]+")
_OS_WORDS: dict[OS, re.Pattern[str]] = {
    "windows": re.compile(r"win(?:dows)?\d*"),
    "macos": re.compile(r"(?:macos|macosx|mac|osx|darwin|xcode)\d*"),
    "linux": re.compile(r"(?:linux|ubuntu|debian|manylinux|musllinux)\d*"),
}
_ARCH_WORDS = {
    **dict.fromkeys(("x86_64", "x86-64", "x64", "amd64", "intel"), "x86_64"),
    **dict.fromkeys(("aarch64", "arm64", "arm"), "aarch64"),
    **dict.fromkeys(("x86", "i386", "i686"), "x86"),
    "ppc64le": "ppc64le",
    "s390x": "s390x",
}
# GPU vendors, GPU models, and the AWS instance families that have a GPU.
_DEVICE_WORDS: dict[Accelerator, re.Pattern[str]] = {
    "rocm": re.compile(r"rocm\d*|mi\d{3}x?|gfx\w+"),
    "xpu": re.compile(r"xpu|pvc"),
    "cuda": re.compile(r"nvidia|cuda\d*|g4dn|g5g?|g6e?|p[345]|p4de?|[abhv][12]00|a10g?|l4|l40s?|t4|m60"),
}
# GitHub-hosted and PyTorch labels. These always name the accelerator if there is one.
_KNOWN_LABEL = re.compile(
    r"(?:ubuntu|windows|macos|xcode)-(?:latest|slim|m\d|\d)[\w.-]*|(?:[a-z]+\.){0,2}(?:linux|windows)\.[\w.-]+",
    re.IGNORECASE,
)
# PyTorch's scale sets, such as mt-l-arm64g4-16-62 or mt-l-x86aavx2-29-113-a10g.
_SCALE_SET = re.compile(r"(?:[a-z]+-){0,3}(?P<os>[lwm])-b?(?:x86|(?P<arm>arm64))\w*(?:-\w+)*")
_SCALE_SET_SYSTEMS: dict[str, OS] = {"l": "linux", "w": "windows", "m": "macos"}
_MACOS_RELEASE = re.compile(r"macos-(latest|m\d|\d{2})")
_FIRST_ARM_MACOS = 14


def parse_runner_platform(label: str) -> tuple[OS | None, str | None, bool]:
    """Return the OS, the architecture and whether there is a GPU. `label` may list several labels."""
    if scale_set := _SCALE_SET.fullmatch(label.strip().lower()):
        os: OS | None = _SCALE_SET_SYSTEMS[scale_set["os"]]
        return os, "aarch64" if scale_set["arm"] else "x86_64", parse_runner_accelerator(label) is not None
    words = _WORD.findall(label.lower())
    os = find_os_name(label)
    arch = next((_ARCH_WORDS[word] for word in words if word in _ARCH_WORDS), None)
    if arch is None and is_known_runner(label):
        arch = _get_macos_arch(label.lower()) if os == "macos" else "x86_64"
    gpu = parse_runner_accelerator(label) is not None or any(
        word in ("gpu", "gpus", "multigpu") for word in words
    )
    return os, arch, gpu


def is_known_runner(label: str) -> bool:
    """Return whether `label` has GitHub's or PyTorch's format, which identifies the hardware."""
    return bool(_KNOWN_LABEL.fullmatch(label.strip()) or _SCALE_SET.fullmatch(label.strip()))


def parse_runner_accelerator(label: str) -> Accelerator | None:
    """Return the kind of accelerator that the label names, if any."""
    words = _WORD.findall(label.lower())
    for kind, pattern in _DEVICE_WORDS.items():
        if any(map(pattern.fullmatch, words)):
            return kind
    return None


def find_os_name(text: str) -> OS | None:
    """Return the OS that a word of the text names, if the text names just one."""
    words = _WORD.findall(text.lower())
    named = [os for os, word in _OS_WORDS.items() if any(map(word.fullmatch, words))]
    return named[0] if len(named) == 1 else None


def normalize_arch(word: str) -> str | None:
    """Return the canonical name of the architecture `word`, or None if it is unknown."""
    return _ARCH_WORDS.get(word.lower())


def _get_macos_arch(label: str) -> str | None:
    if label.endswith(("-large", "-xlarge")):
        return "aarch64" if label.endswith("-xlarge") else "x86_64"
    if label.startswith("xcode-"):
        return "aarch64"
    release = _MACOS_RELEASE.match(label.strip())
    if release is None:
        return None
    is_intel = release[1].isdigit() and int(release[1]) < _FIRST_ARM_MACOS
    return "x86_64" if is_intel else "aarch64"
