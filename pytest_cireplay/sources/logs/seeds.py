"""Parses the random seeds and the xdist worker count, which determine test order and random values."""

import re

from pytest_cireplay.sources.logs.scanner import Rule

# What a line starts with, and the setting whose value follows.
_SETTING_PREFIXES = (
    (r"Using --randomly-seed=", "randomly-seed"),
    (r"Using --random-order-seed=", "random-order-seed"),
    (r"created: \d+/", "workers"),
)
_ONE_WORKER = re.compile(r"\bgw\d+ ")


class SeedParser:
    """Keeps the last value of each seed, and the number of xdist's workers."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}

    def list_rules(self) -> list[Rule]:
        """Return the line-start patterns and their handlers."""
        return [
            *((start, self._on_setting) for start, _ in _SETTING_PREFIXES),
            (r"gw0 (?:I|\[\d+\]) / gw1 ", self._on_worker_list),
            (r"\d+ workers \[", self._on_worker_count),
        ]

    def list_inline_rules(self) -> list[Rule]:
        """Return the patterns that match anywhere in a line, and their handlers."""
        return [
            (r"PYTHONHASHSEED(?=[=:] ?['\"]?\d)", self._on_hash_seed),
            (r"@seed\(", self._on_hypothesis_seed),
        ]

    def _on_hypothesis_seed(self, line: str) -> None:
        # The wording varies between Hypothesis releases. A bare `@seed(1)` is only the test's source code.
        if found := re.search(r" add(?:ing)? @seed\((\d{1,60})\) to this test", line):
            self.values["hypothesis-seed"] = found[1]

    def _on_hash_seed(self, line: str) -> None:
        if found := re.search(r"PYTHONHASHSEED[=:] ?['\"]?(\d{1,10})\b", line):
            self.values["hash-seed"] = found[1]

    def _on_setting(self, line: str) -> None:
        for start, name in _SETTING_PREFIXES:
            if found := re.match(rf"{start}(-?\d{{1,60}})", line[:300]):
                self.values[name] = found[1]

    def _on_worker_list(self, line: str) -> None:
        self.values["workers"] = str(len(_ONE_WORKER.findall(line[:10_000])))

    def _on_worker_count(self, line: str) -> None:
        self.values["workers"] = line.split()[0][:4]
