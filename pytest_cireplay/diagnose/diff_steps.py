"""Compares the steps of two jobs: their actions, scripts, inputs and variables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest

from pytest_cireplay.conventions.noise import is_run_identifier, mask_setting
from pytest_cireplay.model.ci import Job, Step
from pytest_cireplay.model.diff import Change

_Pair = tuple[Step | None, Step | None]  # a step in the old and the new job; None where a job lacks it


@dataclass(frozen=True)
class _ActionVersion:
    ref: str  # such as "v5"
    commit: str | None  # the commit that the ref resolved to

    def differs_from(self, other: _ActionVersion) -> bool:
        if self.commit and other.commit:
            return self.commit != other.commit
        return self.ref != other.ref

    def __str__(self) -> str:
        if self.commit and self.commit != self.ref:
            return f"{self.ref} ({self.commit[:12]})"
        return self.ref


def compare_job_steps(old: Job, new: Job) -> Iterator[Change]:
    """Yield the changes in action versions, then in steps, and then in the steps' variables."""
    yield from _compare_actions(old, new)
    if not old.steps or not new.steps:
        return
    pairs = _omit_unreached_steps(_pair_steps(old, new), old, new)
    for old_step, new_step in pairs:
        if old_step and new_step:
            yield from _compare_steps(old_step, new_step, old, new)
        elif old_step:
            yield Change(aspect="step", name=old_step.title, old=_get_step_text(old_step))
        elif new_step:
            yield Change(aspect="step", name=new_step.title, new=_get_step_text(new_step))
    for old_step, new_step in pairs:
        if old_step and new_step:
            for name in _iter_changed_names(old_step.env, new_step.env, old, new):
                yield Change(aspect="env", name=name, old=old_step.env.get(name), new=new_step.env.get(name))


def _compare_actions(old: Job, new: Job) -> Iterator[Change]:
    old_items, new_items = _get_action_versions(old), _get_action_versions(new)
    for name in sorted(old_items.keys() & new_items.keys()):
        if old_items[name].differs_from(new_items[name]):
            yield Change(aspect="step", name=name, old=str(old_items[name]), new=str(new_items[name]))


def _get_action_versions(job: Job) -> dict[str, _ActionVersion]:
    """Return the version of each action that the job uses, by its "owner/name"."""
    used = [step.uses for step in job.steps if step.uses and "@" in step.uses]
    versions = {}
    for action in dict.fromkeys([*used, *job.actions]):
        name, _, ref = action.partition("@")
        versions[name] = _ActionVersion(ref, job.actions.get(action))
    return versions


def _pair_steps(old: Job, new: Job) -> list[_Pair]:
    """Align the steps of `old` and `new`, as a diff aligns the lines of two files."""
    pairs: list[_Pair] = []
    for _, old_slice, new_slice in _align_sequences(_list_step_keys(old), _list_step_keys(new)):
        for old_step, new_step in zip_longest(old.steps[old_slice], new.steps[new_slice]):
            if old_step and new_step and _get_action_name(old_step) != _get_action_name(new_step):
                pairs += [(old_step, None), (None, new_step)]
            else:
                pairs.append((old_step, new_step))
    return pairs


def _list_step_keys(job: Job) -> list[str]:
    return [_get_action_name(step) or mask_setting(step.title, job) for step in job.steps]


def _omit_unreached_steps(pairs: list[_Pair], old: Job, new: Job) -> list[_Pair]:
    """Return `pairs` without the steps that one job never reached because it failed or ended early."""
    for index, pair in enumerate(pairs):
        if any(step and step.failed for step in pair):
            return pairs[: index + 1]
    if old.conclusion == new.conclusion == "success":
        return pairs
    while pairs and None in pairs[-1]:
        pairs = pairs[:-1]
    return pairs


def _compare_steps(old_step: Step, new_step: Step, old: Job, new: Job) -> Iterator[Change]:
    yield from _compare_scripts(old_step, new_step, old, new)
    if old_step.shell and new_step.shell and old_step.shell != new_step.shell:
        yield Change(aspect="step", name="shell", old=old_step.shell, new=new_step.shell)
    for name in _iter_changed_names(old_step.inputs, new_step.inputs, old, new):
        label = f"{_get_action_name(new_step)} with {name}"
        yield Change(aspect="step", name=label, old=old_step.inputs.get(name), new=new_step.inputs.get(name))


def _compare_scripts(old_step: Step, new_step: Step, old: Job, new: Job) -> Iterator[Change]:
    """Yield a Change for each block of lines that differs between the scripts of two steps."""
    old_lines = (old_step.script or "").splitlines()
    new_lines = (new_step.script or "").splitlines()
    old_keys = [mask_setting(line, old).strip() for line in old_lines]
    new_keys = [mask_setting(line, new).strip() for line in new_lines]
    for is_equal, old_slice, new_slice in _align_sequences(old_keys, new_keys):
        old_text = "\n".join(old_lines[old_slice]).strip()
        new_text = "\n".join(new_lines[new_slice]).strip()
        if not is_equal and (old_text or new_text):
            yield Change(aspect="step", name=new_step.title, old=old_text or None, new=new_text or None)


def _iter_changed_names(
    old_items: Mapping[str, str], new_items: Mapping[str, str], old: Job, new: Job
) -> Iterator[str]:
    """Yield the names of the inputs or variables whose values differ after masking run-specific text."""
    for name in sorted({*old_items, *new_items}):
        if "seed" in name.lower() and old_items.get(name) != new_items.get(name):
            yield name  # A seed looks like a run id, but it affects the tests.
        elif is_run_identifier(name):
            continue
        elif mask_setting(old_items.get(name, ""), old) != mask_setting(new_items.get(name, ""), new):
            yield name


def _align_sequences(
    old_items: Sequence[str], new_items: Sequence[str]
) -> Iterator[tuple[bool, slice, slice]]:
    """Yield `(is_equal, old_slice, new_slice)` for each pair of corresponding ranges."""
    matcher = SequenceMatcher(None, old_items, new_items, autojunk=False)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        yield tag == "equal", slice(old_start, old_end), slice(new_start, new_end)


def _get_action_name(step: Step) -> str | None:
    return step.uses.partition("@")[0] if step.uses else None


def _get_step_text(step: Step) -> str:
    return (step.uses or step.script or step.title).strip()
