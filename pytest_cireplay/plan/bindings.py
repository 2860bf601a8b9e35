"""Substitutes the expressions that a workflow alone cannot evaluate, from CI's log or by assumption."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from pytest_cireplay.conventions.step_matching import find_logged_values
from pytest_cireplay.credentials import MASK
from pytest_cireplay.expressions.deferring import reads_run_state
from pytest_cireplay.expressions.syntax import add_braces, split_template
from pytest_cireplay.model.ci import Job, Step
from pytest_cireplay.model.plan import PlannedStep

_SECRET = re.compile(r"\bsecrets[.\[]|\bgithub\.token\b")


@dataclass(frozen=True, kw_only=True)
class Bindings:
    """The value of each expression, keyed by the expression's source text."""

    assumed: Mapping[str, str]
    logged: Mapping[str, str] = field(default_factory=dict)

    def substitute(self, template: str) -> str:
        """Return `template` with each expression replaced, except those that need a run to evaluate."""
        if "${{" not in template:
            return template
        parts = split_template(template)
        parts[1::2] = [self._get_text(source.strip()) for source in parts[1::2]]
        return "".join(parts)

    def substitute_step(self, step: PlannedStep) -> PlannedStep:
        """Return `step` with `substitute` applied to each of its strings."""
        sources = [source.strip() for source in split_template(step.script or "")[1::2]]
        return replace(
            step,
            title=self.substitute(step.title),
            script=step.script and self.substitute(step.script),
            env={name: self.substitute(text) for name, text in step.env.items()},
            inputs={name: self.substitute(text) for name, text in step.inputs.items()},
            working_directory=step.working_directory and self.substitute(step.working_directory),
            continue_on_error=step.continue_on_error and self.substitute(step.continue_on_error),
            timeout_minutes=step.timeout_minutes and self.substitute(step.timeout_minutes),
            has_secret=any(_SECRET.search(source) and MASK in self._get_text(source) for source in sources),
            has_expressions=True,
        )

    def substitute_job_env(self, job: Job) -> dict[str, str]:
        """Return the job's variables, with the log's values for those that depend on the event."""
        substituted = {name: self.substitute(template) for name, template in job.env_templates.items()}
        return {**job.env, **{name: text for name, text in substituted.items() if "${{" not in text}}

    def _get_text(self, source: str) -> str:
        logged = self.logged.get(source)
        if logged is None or reads_run_state(source) or "${{" in logged:
            return self.assumed.get(source, add_braces(source))
        return logged


def bind_values(
    defining: Job, reference: Job, matched: Iterable[tuple[Step, Step]], *, commits: Collection[str | None]
) -> Bindings:
    """Return the Bindings for `defining`.

    `matched` pairs each step of `reference` with its step in the log. An expression whose logged value is one
    of CI's `commits` is bound to the commit under test instead.
    """
    logged: dict[str, str] = {}
    assumed = dict(defining.assumptions)
    for workflow_step, logged_step in matched:
        with_job_env = replace(workflow_step, env={**reference.env_templates, **workflow_step.env})
        for source, text in find_logged_values(with_job_env, logged_step):
            is_edited = defining.assumptions.get(source) != reference.assumptions.get(source)
            if text in commits and not reads_run_state(source):
                assumed[source] = add_braces("github.sha")
            elif MASK not in text and not (is_edited and source in defining.assumptions):
                logged.setdefault(source, text)
    return Bindings(assumed=assumed, logged=logged)
