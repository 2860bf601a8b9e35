"""`user`: the result depends on the user account, for example because root can write to any file."""

from pytest_cireplay.experiments.engine.plan_edits import replace_conditions
from pytest_cireplay.experiments.engine.proof import prove_difference
from pytest_cireplay.experiments.engine.variants import Variant
from pytest_cireplay.experiments.why.case import Case
from pytest_cireplay.experiments.why.detector import Detector, Finding, Priority, prove_fix
from pytest_cireplay.model.conditions import User
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.why import CauseKind, Factor

_ROOT = User(name="root", id=0)


class UserAccountDetector(Detector):
    """Runs the steps as the user's own account, or as the root of the job's container."""

    kind = CauseKind("user", "the user that runs it")

    def get_priority(self, case: Case) -> Priority | None:
        if not case.plan.capabilities.can_change_user:
            return None
        if case.is_reproduced:
            return Priority.SCREENED if case.cell.user_machine.user else None
        return Priority.SCREENED if case.plan.cell.image else None

    def apply_change(self, case: Case, plan: ReplayPlan) -> ReplayPlan:
        return replace_conditions(plan, user=case.cell.user_machine.user)

    def detect(self, case: Case) -> Finding | None:
        user = case.cell.user_machine.user
        if user is None or not case.is_reproduced:
            return self._reproduce_as_root(case)
        fixed = Variant(f"as your user, {user.name}", self.apply_change(case, case.plan))
        return prove_fix(case, self.kind, user.name, fixed, in_ci="as the runner's")

    def _reproduce_as_root(self, case: Case) -> Finding | None:
        as_root = Variant("as root", replace_conditions(case.plan, user=_ROOT))
        if not case.experiments.is_failing(as_root):
            return None
        proof = prove_difference(case.experiments, as_root, case.base)
        if proof is None:
            return None
        evidence = (
            f"{case.subject} fails as root, which a job in a container is ({proof.failures}), "
            f"and passes as another user ({proof.passes})."
        )
        factor = Factor(kind=self.kind, name=_ROOT.name, evidence=evidence)
        return Finding(factors=(factor,), proof=proof, reproducing_plan=as_root.plan)
