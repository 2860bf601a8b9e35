"""Presents a cell to pytest as a test item."""

from typing import Any

import pytest

from pytest_cireplay.config.options import NODE_PREFIX, PARENT_NODE
from pytest_cireplay.model.result import Outcome, Result
from pytest_cireplay.report.wording import format_failure


class CellCollector(pytest.Collector):
    """The parent of all cells, which pytest requires an item to have."""

    def collect(self) -> list[pytest.Item]:
        """Return nothing, since `Replayer` makes the items itself."""
        return []


class CellItem(pytest.Item):
    """One cell. Its result exists before the item runs, so running it only reports the outcome to pytest."""

    def __init__(self, *, name: str, **keywords: Any) -> None:
        super().__init__(name=name, nodeid=NODE_PREFIX + name, **keywords)
        self.result: Result | None = None

    def setup(self) -> None:
        """Skip if the cell was skipped. Fail if it could not be built, which pytest then calls an error."""
        if self.result and self.result.worker:
            self.user_properties.append(("worker", self.result.worker))
        if self.result and self.result.outcome == Outcome.SKIPPED:
            pytest.skip(self.result.reason or "")
        self._fail_on(Outcome.ERROR)

    def runtest(self) -> None:
        """Fail if the cell failed."""
        self._fail_on(Outcome.FAILED)

    def reportinfo(self) -> tuple[str, int, str]:
        """Return the path, line and name by which pytest shows the cell."""
        # pytest would turn the dots of a name that ends the node id into "::".
        where = f" on {self.result.worker}" if self.result and self.result.worker else ""
        return PARENT_NODE, 0, f"cell {self.name}{where}"

    def _fail_on(self, outcome: Outcome) -> None:
        if self.result is None:
            pytest.fail("the cell did not run", pytrace=False)
        if self.result.outcome == outcome:
            pytest.fail(format_failure(self.result), pytrace=False)
