"""Builds a seccomp filter under which changes of file owner and of user succeed without effect.

A sandbox maps one user id, so package managers would fail at their first `chown` to any other.
"""

from __future__ import annotations

import os
import struct
import sys

assert sys.platform == "linux"

# Each architecture's AUDIT_ARCH value, and the numbers of the chown, setuid, setgid and setgroups families.
_SYSTEM_CALLS = {
    "x86_64": (0xC000003E, (92, 93, 94, 260, 105, 106, 113, 114, 116, 117, 119)),
    "aarch64": (0xC00000B7, (54, 55, 143, 144, 145, 146, 147, 149, 159)),
}
# From <linux/filter.h> and <linux/seccomp.h>.
_LOAD_WORD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER_OFFSET, _ARCH_OFFSET = 0, 4
_ALLOW, _RETURN_ZERO = 0x7FFF0000, 0x00050000
INSTRUCTION = struct.Struct("HBBI")


def build_ownership_filter() -> bytes:
    """Return the BPF program. On an unknown architecture it allows every call."""
    arch, numbers = _SYSTEM_CALLS.get(os.uname().machine, (0, ()))
    instructions = [
        (_LOAD_WORD, 0, 0, _ARCH_OFFSET),
        (_JUMP_IF_EQUAL, 0, len(numbers) + 1, arch),
        (_LOAD_WORD, 0, 0, _NUMBER_OFFSET),
    ]
    for index, number in enumerate(numbers):
        instructions.append((_JUMP_IF_EQUAL, len(numbers) - index, 0, number))
    instructions += [(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _RETURN_ZERO)]
    return b"".join(INSTRUCTION.pack(*instruction) for instruction in instructions)
