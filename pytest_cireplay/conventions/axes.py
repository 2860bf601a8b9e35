"""Recognises the usual axes of a matrix (Python, OS, accelerator, image) by their keys and values."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pytest_cireplay.conventions.runners import find_os_name, is_known_runner, normalize_arch
from pytest_cireplay.conventions.values import format_scalar, iter_leaves, normalize_key
from pytest_cireplay.model.ci import OS, Accelerator

# Keys are matched without case or separators. A nested key is tried alone and joined to its parent key.
PYTHON_KEY = re.compile(r"(?:c?python|py|interpreter)(?:versions?|ver|v|tag)?")
_RUNNER_KEY = re.compile(r"(?:validation)?runner(?:type|label|name)?|runson")
_OS_KEY = re.compile(r"os(?:name|version|type)?|operatingsystem|platform|system")
_ARCH_KEY = re.compile(r"(?:cpu)?arch(?:itecture)?|platform")
_IMAGE_KEY = re.compile(r"(?:container|docker|base)image|container|docker|image(?:name)?")
_WHEEL_INDEX_KEY = re.compile(r"desiredcuda|cuversion")
_KIND_KEY = re.compile(r"gpuarchtype|gpuarch|gputype|accel|accelerator|device|compute(?:platform)?")
_VERSION_KEY = re.compile(r"(?:gpuarch|accelerator|accel|gpu)version")
_VENDOR_KEYS: dict[Accelerator, re.Pattern[str]] = {
    "cuda": re.compile(r"cuda(?:arch|toolkit)?(?:version|ver)?|cu"),
    "rocm": re.compile(r"rocm(?:arch)?(?:version|ver)?"),
}

# Such as 3.10, py310, cp313-cp313t, pypy-3.10, 3.14t-dev or 3.14.0-rc.1.
_PYTHON = re.compile(
    r"(?P<name>pypy|graalpy|cpython|python|py|cp|pp|)[-@ ]?(?P<major>[23])[._]?(?P<minor>\d{1,2})"
    r"(?:\.(?P<patch>\d{1,2})|\.[x*])?(?P<early_t>t)?(?:-?(?P<stage>a|b|rc|alpha|beta)\.?(?P<serial>\d+))?"
    r"(?P<t>t)?(?:-(?P<rest>\S+))?"
)
_IMPLEMENTATIONS = {"pypy": "pypy", "pp": "pypy", "graalpy": "graalpy"}
_STAGES = {"alpha": "a", "beta": "b"}
# Such as cpu, cuda, cu126, cuda-12_6 or rocm6.3.
_ACCELERATOR = re.compile(
    r"(?P<kind>cpu|xpu|rocm|cuda|cu(?=\d))[-_ ]?(?P<version>\d{1,3}(?:[._]\d{1,2}){0,2})?(?:-aarch64|-?only)?"
)
_KINDS: dict[str, Accelerator] = {"cpu": "cpu", "xpu": "xpu", "rocm": "rocm", "cuda": "cuda", "cu": "cuda"}
_VERSION = re.compile(r"(\d{1,3}(?:\.\d{1,2}){0,2})(?:-aarch64)?")
_FALSE_VALUES = ("false", "none", "no", "off")
_MAX_VALUE_LENGTH = 512


class _Value(NamedTuple):
    """A scalar among a cell's values, with the normalized keys of its path."""

    keys: list[str]
    text: str


class Axes:
    """Infers a cell's properties from its matrix values.

    Each getter returns None if the values do not specify its property.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values: list[_Value] = []
        for path, leaf in iter_leaves(values):
            keys = [normalize_key(key) for key in path if isinstance(key, str)]
            text = format_scalar(leaf).strip()
            if text and len(text) <= _MAX_VALUE_LENGTH:
                self._values.append(_Value(keys, text))
        self._values.sort(key=lambda value: len(value.keys))  # The least nested value wins.
        self._texts = [value.text for value in self._values]

    def get_python(self) -> str | None:
        """Return the Python version. An unparsable version, such as `3.x`, is returned unchanged."""
        python_values = self._find_values(PYTHON_KEY)
        nested_values = [text for keys, text in self._values if any(map(PYTHON_KEY.fullmatch, keys[:-1]))]
        candidates = python_values + nested_values
        if not python_values:
            # Under another key, `py310` is a Python, but `3.10` may be another package's version.
            candidates += [text for text in self._texts if text[0].isalpha()]
        for text in candidates:
            if version := parse_python_version(text):
                return version
        return python_values[0] if python_values else None

    def get_runner(self) -> str | None:
        """Return the runner's label, or several labels with commas between them."""
        labels = self._find_values(_RUNNER_KEY)
        if labels:
            return ", ".join(labels)
        candidates = self._find_values(_OS_KEY) + self._texts
        return next(filter(is_known_runner, candidates), None)

    def get_os(self) -> OS | None:
        """Return the operating system."""
        for text in self._find_values(_OS_KEY):
            if os := find_os_name(text):
                return os
        return None

    def get_arch(self) -> str | None:
        """Return the architecture, which may be a part of a value, as in `linux/arm64`."""
        for text in self._find_values(_ARCH_KEY) + self._find_values(_OS_KEY):
            for word in (text, *re.split("[-/ ]", text)):
                if arch := normalize_arch(word):
                    return arch
        return None

    def get_image(self) -> str | None:
        """Return the image of the job's container."""
        for keys, text in self._values:
            if not keys or not _IMAGE_KEY.fullmatch(keys[-1]):
                continue
            is_service_image = len(keys) > 1 and re.search("service|database|db", keys[-2])
            is_boolean = text.lower() in (*_FALSE_VALUES, "true", "null")
            if not (is_service_image or is_boolean or is_known_runner(text)):
                return text
        return None

    def get_accelerator(self) -> tuple[Accelerator | None, str | None]:
        """Return the kind of accelerator and its version, each from the most reliable key that gives it."""
        accelerators = self._list_accelerators()
        if not accelerators:
            return None, None
        kind, _ = accelerators[0]
        if kind == "cpu":
            return kind, None
        for text in self._find_values(_VERSION_KEY):
            if match := _VERSION.fullmatch(text):
                return kind, match[1]
        versions = (version for other_kind, version in accelerators if other_kind == kind and version)
        return kind, next(versions, None)

    def _list_accelerators(self) -> list[tuple[Accelerator, str | None]]:
        """Return each accelerator that a value names, the most reliable first."""
        keyed = self._find_values(_WHEEL_INDEX_KEY) + self._find_values(_KIND_KEY)
        found = [parse_accelerator(text) for text in keyed]
        for vendor, key in _VENDOR_KEYS.items():
            found += [_parse_vendor_value(vendor, text) for text in self._find_values(key)]
        found += [parse_accelerator(text) for text in self._texts]
        return [accelerator for accelerator in found if accelerator]

    def _find_values(self, key: re.Pattern[str]) -> list[str]:
        """Return the values whose last key matches `key`, alone or joined to its parent key."""
        return [
            text
            for keys, text in self._values
            if keys and (key.fullmatch(keys[-1]) or key.fullmatch("".join(keys[-2:])))
        ]


def parse_python_version(text: str) -> str | None:
    """Return a version such as `3.10`, `3.13t` or `pypy3.10` for any spelling of it, or None."""
    match = _PYTHON.fullmatch(text.lower())
    if match is None:
        return None
    version = ".".join(filter(None, match.group("major", "minor", "patch")))
    if match["stage"]:
        version += _STAGES.get(match["stage"], match["stage"]) + match["serial"]
    if match["early_t"] or match["t"] or re.fullmatch(r"cp\d+t|nogil|freethread\w+", match["rest"] or ""):
        version += "t"
    return _IMPLEMENTATIONS.get(match["name"], "") + version


def parse_accelerator(text: str) -> tuple[Accelerator, str | None] | None:
    """Return the kind and the version that a word such as `cpu`, `cu126` or `rocm6.3` names, or None."""
    match = _ACCELERATOR.fullmatch(text.lower())
    if match is None:
        return None
    kind = _KINDS[match["kind"]]
    if match["version"] is None:
        return kind, None
    version = match["version"].replace("_", ".")
    # cu126 is 12.6 and cu92 is 9.2, but cu12 is 12.
    if kind == "cuda" and re.fullmatch(r"\d{3}|[89]\d", version):
        version = f"{version[:-1]}.{version[-1]}"
    return kind, version


def _parse_vendor_value(vendor: Accelerator, text: str) -> tuple[Accelerator, str | None] | None:
    """Parse `text`, the value of a key such as `cuda`, which is either a boolean or a version."""
    if text.lower() in _FALSE_VALUES:
        return "cpu", None
    if text.lower() in ("true", "yes", "on"):
        return vendor, None
    return parse_accelerator(text) or parse_accelerator(vendor + text)
