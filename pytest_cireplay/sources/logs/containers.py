"""Parses the image and the mounts of a `docker run` or `docker create` command."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

# Every other option of `docker run` takes a value.
_FLAG = re.compile(
    r"-[ditPq]+|--(?:rm|detach|interactive|tty|init|privileged|read-only|publish-all|quiet|no-healthcheck"
    r"|oom-kill-disable|sig-proxy|disable-content-trust|use-api-socket)"
)
_TESTS = r"(?i)test|\b(?:[tn]ox|make|coverage)\b|\.sh\b"
_IMAGE = re.compile(r"[a-z0-9][\w./:@-]*")
_COMMAND = r"(?<![\"'])\bdocker(?:\.exe\"?)? +(?:container +)?(?:run|create) (.*)"
_SHORT_FLAGS = {"--detach": "-d", "--tty": "-t"}


@dataclass(frozen=True, kw_only=True)
class Container:
    """A container that the job starts."""

    image: str
    mounts: Mapping[str, str]  # maps host paths to container paths
    gpu: bool
    may_test: bool  # it is neither a service nor a helper such as nvidia-smi


def parse_container(command: str, env: Mapping[str, str]) -> Container | None:
    """Return the container of the first `docker run` or `docker create` in `command`.

    Return None if there is none, or if its image cannot be resolved with the variables in `env`.
    """
    found = re.search(_COMMAND, command.replace("\\\n", " "))
    if not found:
        return None
    arguments = re.sub(r"`#[^`]*`", "", found[1][: 2**14])  # Remove inline comments of the form `# text`.
    arguments = re.sub(r"\$\{?(\w+)\}?", lambda variable: env.get(variable[1], variable[0]), arguments)
    options, image = _split_options_and_image(arguments)
    if not _IMAGE.fullmatch(image):
        return None
    mounts = {}
    for option, value in options:
        if option in ("-v", "--volume") and ":" in value:
            host_path, container_path, *_ = value.split(":")
            mounts[host_path] = container_path
    names = {option for option, _ in options}
    if "-d" in names:
        may_test = "-t" in names  # A detached container with a terminal waits for `docker exec`.
    else:
        may_test = bool(re.search(_TESTS, arguments.partition(f"{image} ")[2] or image))
    gpu = any(_is_gpu_option(option, value) for option, value in options)
    return Container(image=image, mounts=mounts, gpu=gpu, may_test=may_test)


def _split_options_and_image(arguments: str) -> tuple[list[tuple[str, str]], str]:
    """Return the (option, value) pairs, and the first positional argument, or "" if there is none."""
    words = _iter_words(arguments)
    options: list[tuple[str, str]] = []
    for word in words:
        if not word.startswith("-"):
            return options, word
        if not _FLAG.fullmatch(word):
            option, equals, value = word.partition("=")
            if not equals and (option.startswith("--") or len(option) == 2):
                value = next(words, "")
            options.append((option, value))
        elif word.startswith("--"):
            options.append((_SHORT_FLAGS.get(word, word), ""))
        else:
            options += [(f"-{letter}", "") for letter in word[1:]]
    return options, ""


def _iter_words(arguments: str) -> Iterator[str]:
    """Yield the shell words of `arguments`, stopping at an unclosed quote."""
    lexer = shlex.shlex(re.sub(r"\$\([^()]*\)", "$_", arguments), posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    with suppress(ValueError):
        yield from lexer


def _is_gpu_option(option: str, value: str) -> bool:
    return option == "--gpus" or (option == "--device" and value.startswith("/dev/kfd"))
