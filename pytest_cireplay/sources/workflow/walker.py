"""Traverses a job's steps, including `parallel` groups and composite actions.

`steps.py` evaluates the nodes for a run in which every step succeeds. `deferred.py` converts them into
templates that a replay evaluates.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from pytest_cireplay import limits
from pytest_cireplay.errors import SourceError
from pytest_cireplay.expressions.scope import Scope
from pytest_cireplay.expressions.values import to_text
from pytest_cireplay.sources.workflow.composites import Composite, CompositeResolver
from pytest_cireplay.sources.workflow.repository import Repository

_SHELLS = {
    "bash": "bash --noprofile --norc -e -o pipefail {0}",
    "sh": "sh -e {0}",
    "python": "python {0}",
    "pwsh": "pwsh -command \". '{0}'\"",
    "powershell": "powershell -command \". '{0}'\"",
    "cmd": 'cmd /D /E:ON /V:OFF /S /C "CALL "{0}""',
}
_MAX_ACTION_DEPTH = 10  # GitHub's own limit
_WAIT_KEYS = ("wait", "wait-all", "cancel")


class StepKind(Enum):
    """The type of an entry in a `steps` list."""

    COMMAND = auto()  # `run` or `uses`
    GROUP = auto()  # `parallel`; its members follow it
    WAIT = auto()  # waits for background steps, or cancels them


@dataclass(frozen=True, kw_only=True)
class StepList:
    """The unevaluated steps of a job, a `parallel` group or a composite action."""

    specs: Any
    origin: Repository  # contains the file that defines the steps
    defaults: Mapping[str, Any] = field(default_factory=dict)  # `defaults.run`
    depth: int = 0  # the number of enclosing composite actions
    group_id: str = ""


@dataclass(frozen=True, kw_only=True)
class StepNode:
    """One unevaluated step."""

    spec: Mapping[str, Any]
    parent: StepList
    index: int

    @property
    def kind(self) -> StepKind:
        """Return the type of the step."""
        if "parallel" in self.spec:
            return StepKind.GROUP
        return StepKind.WAIT if any(key in self.spec for key in _WAIT_KEYS) else StepKind.COMMAND

    @property
    def group_id(self) -> str:
        """Return the id of the group that a GROUP node starts."""
        return f"parallel-{self.index}"

    @property
    def uses(self) -> str:
        """Return the step's action reference, or "" if it has none."""
        return "" if "run" in self.spec else to_text(self.spec.get("uses")).strip()

    def get_run_setting(self, key: str) -> Any:
        """Return the step's `shell` or `working-directory`, or else the job's default."""
        return self.spec.get(key, self.parent.defaults.get(key))

    def is_background(self, scope: Scope) -> bool:
        """Return whether the job continues while the step runs."""
        return scope.isolate().evaluate_text(self.spec.get("background")).lower() == "true"


@dataclass
class StepWalker:
    """Yields the steps of one job in order, and enforces the limits on their count and nesting."""

    composites: CompositeResolver
    skips_malformed: bool = False  # Otherwise a malformed list raises SourceError.
    step_count: int = 0

    def walk(self, steps: StepList) -> Iterator[StepNode]:
        """Yield the nodes of `steps`. The members of a group follow its node."""
        specs = steps.specs if isinstance(steps.specs, list) else [None]
        if not self.skips_malformed and not all(isinstance(spec, Mapping) for spec in specs):
            raise SourceError("`steps` must be a list of mappings, each with `run` or `uses`")
        self.step_count += len(specs)
        if self.step_count > limits.WORKFLOW_STEPS or steps.depth > _MAX_ACTION_DEPTH:
            raise SourceError("it has too many steps, or its actions use each other recursively")
        for index, spec in enumerate(specs):
            if not isinstance(spec, Mapping):
                continue
            node = StepNode(spec=spec, parent=steps, index=index)
            yield node
            if node.kind is StepKind.GROUP:
                yield from self.walk(replace(steps, specs=spec["parallel"], group_id=node.group_id))

    def find_composite(self, node: StepNode) -> Composite | None:
        """Return the composite action that `node` uses, if it is available."""
        return self.composites.find(node.uses, node.parent.origin) if node.uses else None


def get_action_steps(composite: Composite, node: StepNode) -> StepList:
    """Return the steps of the composite action that `node` uses."""
    specs = composite.document["runs"].get("steps")
    return StepList(specs=specs, origin=composite.origin, depth=node.parent.depth + 1)


def get_default_shell(os: str | None, *, in_container: bool) -> str:
    """Return the shell of a step that names none."""
    if in_container:
        return "sh"
    return "pwsh" if os == "windows" else "bash -e {0}"


def get_shell_template(shell: str) -> str:
    """Return the command line for a step's `shell`."""
    shell = shell.strip() or "bash"
    return _SHELLS.get(shell.lower(), shell)


def get_default_title(script: str) -> str:
    """Return the title that the runner gives to a script without a name."""
    return "Run " + script.strip().partition("\n")[0]
