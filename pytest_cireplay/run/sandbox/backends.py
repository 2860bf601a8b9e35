"""Maps each kind of isolation to its Sandbox. Docker's client is slow to import, so imports are lazy."""

import sys
from collections.abc import Callable
from contextlib import ExitStack

from pytest_cireplay.model.plan import Isolation, ReplayPlan
from pytest_cireplay.run.cell_directory import CellDirectory
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.runtime import Runtime
from pytest_cireplay.run.sandbox.api import Sandbox
lazy from pytest_cireplay.run.sandbox.container.container import Container
lazy from pytest_cireplay.run.sandbox.unconfined import Unconfined

if sys.platform == "linux":
    lazy from pytest_cireplay.run.sandbox.bubblewrap import Bubblewrap

type SandboxClass = Callable[[ReplayPlan, Runtime, Context, CellDirectory, ExitStack], Sandbox]


def get_sandbox_class(isolation: Isolation) -> SandboxClass:
    """Return the class that implements `isolation`."""
    if isolation == Isolation.CONTAINER:
        return Container
    if isolation == Isolation.SANDBOX and sys.platform == "linux":
        return Bubblewrap
    return Unconfined
