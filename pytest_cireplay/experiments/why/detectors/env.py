"""`env`: the test needs a variable that the user has, or fails with one that only CI has.

The tested code may be untrusted. A variable whose name suggests a secret therefore always gets a placeholder
value, and any other that may hold a secret gets its real value only in sealed tests.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pytest_cireplay.experiments.engine.plan_edits import (
    can_seal,
    get_test_variables,
    may_install_while_testing,
    override_test_variables,
    replace_conditions,
    seal_plan,
)
from pytest_cireplay.experiments.engine.symptom import FailingStep
from pytest_cireplay.experiments.engine.variants import Variant
from pytest_cireplay.experiments.why.case import Case
from pytest_cireplay.experiments.why.detector import (
    Detector,
    Finding,
    Priority,
    get_priority_by_mention,
    prove_fix,
)
from pytest_cireplay.experiments.why.required_items import find_required_items
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.why import CauseKind
from pytest_cireplay.text import format_count

ENV = CauseKind("env", "an environment variable ({name})")

_PLACEHOLDER_VALUE = "cireplay-placeholder"
_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|PRIVATE|COOKIE|AUTH(?!OR(?!IZ))|(?:KEY|PASS|PWD)S?(?:_|$)"
    r"|(?:^|_)(?:PIN|PAT|OTP|JWT|SALT)(?:_|$)",
    re.IGNORECASE,
)
_HARMLESS_NAME = re.compile(r"LANG|LANGUAGE|LC_[A-Z]+|TERM|COLORTERM|PYTHON(?:IOENCODING|WARNINGS)")
_HARMLESS_VALUE = re.compile(r"true|false|yes|no|on|off|\d{0,3}", re.IGNORECASE)
# These describe a machine or configure its tools, so copying them would only break the cell.
_MACHINE_SPECIFIC_NAME = re.compile(
    r"""PATH | HOME | USER | LOGNAME | SHELL | SHLVL | PWD | OLDPWD | _ | TZ | TMPDIR | TEMP | TMP
    | PYTHON(?:HOME|HASHSEED|STARTUP|USERBASE|PYCACHEPREFIX) | pythonLocation | Python\d?_ROOT_DIR
    | (?:LD|DYLD|XDG|SSL|SSH|GH|GITHUB|RUNNER|ACTIONS|PIP|UV|CONDA|MAMBA|PYENV|BASH|PYTEST|CIREPLAY)_.*
    | GIT_(?!(?:AUTHOR|COMMITTER)_(?:NAME|EMAIL)$).*
    | .*_(?:CA_BUNDLE|VISIBLE_DEVICES) | (?i:.*_proxy) | PKG_CONFIG_PATH | VIRTUAL_ENV""",
    re.VERBOSE,
)
_CI_INDICATOR_NAMES = ("CI", "GITHUB_ACTIONS")
_POSIX_SHELL = re.compile(r"\b(?:ba)?sh\b")


class UserVariablesDetector(Detector):
    """Gives the tests the user's variables, and unsets those that indicate CI."""

    kind = ENV

    def get_priority(self, case: Case) -> Priority | None:
        names = _list_differing_variables(case)
        if not case.is_reproduced or not names:
            return None
        if _can_pass_real_values(case) and may_install_while_testing(case.plan):
            return get_priority_by_mention(case, names)  # Sealing would break the screening run.
        return Priority.SCREENED

    def apply_change(self, case: Case, plan: ReplayPlan) -> ReplayPlan:
        return _apply_user_variables(
            case, plan, _list_differing_variables(case), allow_sealing=_can_pass_real_values(case)
        )

    def detect(self, case: Case) -> Finding | None:
        names = _list_differing_variables(case)
        status, allow_sealing = _try_variables(case, names)
        mentioned = [name for name in names if name in case.symptom.text]
        if status is Status.UNTESTABLE and mentioned:  # One variable of many may break the cell.
            names = mentioned
            status, allow_sealing = _try_variables(case, names)
        if status is Status.PASSED:
            return _find_required_variables(case, names, allow_sealing=allow_sealing)
        secrets = [name for name in mentioned if _SECRET_NAME.search(name)]
        if secrets:
            case.experiments.add_hint(
                f"It may need your value of {' and '.join(secrets)}. Secrets are never passed to tests."
            )
        return None


class JobVariablesDetector(Detector):
    """Unsets the variables that the user lacks: first the workflow's, and then the runner's."""

    kind = ENV

    def get_priority(self, case: Case) -> Priority | None:
        return Priority.LATER if case.is_reproduced else None

    def detect(self, case: Case) -> Finding | None:
        excluded_names = {*case.cell.user_machine.variables, *_CI_INDICATOR_NAMES}
        ci_only_names = [name for name in get_test_variables(case.plan) if name not in excluded_names]
        workflow_names = [name for name in ci_only_names if not _MACHINE_SPECIFIC_NAME.fullmatch(name)]
        runner_names = [name for name in ci_only_names if name.startswith(("GITHUB_", "RUNNER_"))]
        for names in (workflow_names, runner_names):
            if names and case.experiments.is_passing(_create_variant(case, names, allow_sealing=False)):
                return _find_required_variables(case, names, allow_sealing=False)
        return None


def _try_variables(case: Case, names: Sequence[str]) -> tuple[Status, bool]:
    """Return the status with the user's values for `names`, and whether that run was sealed."""
    # Placeholder values are often enough, and need no separate setup.
    status = case.experiments.evaluate_variant(_create_variant(case, names, allow_sealing=False))
    if status is Status.PASSED or not _can_pass_real_values(case):
        return status, False
    return case.experiments.evaluate_variant(_create_variant(case, names, allow_sealing=True)), True


def _find_required_variables(case: Case, names: Sequence[str], *, allow_sealing: bool) -> Finding | None:
    # The search prefers later names, so those that the failure mentions go last.
    ordered = sorted(names, key=lambda name: name in case.symptom.text)
    required = find_required_items(
        case.experiments, ordered, partial(_create_variant, case, allow_sealing=allow_sealing), Status.PASSED
    )
    if not required:
        return None
    fixed = _create_variant(case, required, allow_sealing=allow_sealing)
    return prove_fix(case, ENV, " and ".join(required), fixed, in_ci="as CI has it")


def _create_variant(case: Case, names: Sequence[str], *, allow_sealing: bool) -> Variant:
    user_variables = case.cell.user_machine.variables
    label = f"with {format_count(len(names), 'variable')} as on your machine"
    if len(names) < 3:
        changes = [f"{name} set" if name in user_variables else f"{name} unset" for name in names]
        label = f"with {' and '.join(changes)}, as on your machine"
    plan = _apply_user_variables(case, case.plan, names, allow_sealing=allow_sealing)
    if _PLACEHOLDER_VALUE in get_test_variables(plan).values():
        label += ", but to a placeholder value" if len(names) == 1 else ", some with placeholder values"
    return Variant(label, plan)


def _apply_user_variables(
    case: Case, plan: ReplayPlan, names: Sequence[str], *, allow_sealing: bool
) -> ReplayPlan:
    user_variables = case.cell.user_machine.variables
    variables: dict[str, str | None] = {}
    private_names = []
    for name in names:
        if name not in user_variables:
            variables[name] = None
        elif _SECRET_NAME.search(name):
            variables[name] = _PLACEHOLDER_VALUE
        elif _HARMLESS_NAME.fullmatch(name) or _HARMLESS_VALUE.fullmatch(user_variables[name]):
            variables[name] = user_variables[name]
        elif allow_sealing:
            private_names.append(name)
        else:
            variables[name] = _PLACEHOLDER_VALUE
    plan = override_test_variables(plan, variables)
    if isinstance(case.symptom, FailingStep):
        plan = _unset_in_shell(plan)
    if private_names:
        plan = seal_plan(replace_conditions(plan, private_variables=tuple(private_names)))
    return plan


def _unset_in_shell(plan: ReplayPlan) -> ReplayPlan:
    """Prefix the test steps with `unset`, because the probe unsets variables only for test runners."""
    names = [name for name in plan.conditions.unset_variables if name.isidentifier()]
    steps = []
    for step in plan.steps:
        if names and step.runs_tests and step.script and _POSIX_SHELL.search(step.shell or "bash"):
            # On the same line, so that the shell's messages keep their line numbers.
            step = replace(step, script=f"unset {shlex.join(names)}; {step.script}")
        steps.append(step)
    return replace(plan, steps=tuple(steps))


def _can_pass_real_values(case: Case) -> bool:
    return can_seal(case.plan) and case.cell.user_machine.is_cell_host


def _list_differing_variables(case: Case) -> list[str]:
    """Return the user's variables that the cell lacks, and the CI indicators that the user lacks."""
    user_variables, job_variables = case.cell.user_machine.variables, get_test_variables(case.plan)
    names = [name for name in _CI_INDICATOR_NAMES if name in job_variables and name not in user_variables]
    for name, value in sorted(user_variables.items()):
        if (
            name.isidentifier()
            and not _MACHINE_SPECIFIC_NAME.fullmatch(name)
            and job_variables.get(name) != value
        ):
            names.append(name)
    return names
