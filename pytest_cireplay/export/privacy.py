"""Removes from an export what must not leave this machine: credentials, secrets and local paths."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pytest_cireplay.credentials import mask_tokens, remove_literal_logins
from pytest_cireplay.errors import CellError
from pytest_cireplay.export.cell import Export
from pytest_cireplay.model.ci import Package
from pytest_cireplay.model.plan import Difference, PlannedStep, ReplayPlan
from pytest_cireplay.text import to_one_line

_SECRET_WORD = (
    r"token|secret|passw|credential|signature|api_?key|access_?key|private_?key|(?:\b|_)(?:key|sig|auth)\b"
)
_SECRET_QUERY = re.compile(
    rf"(://[^\s?'\"]*\?(?:[^\s'\"]*&)?)(?=[\w-]*(?:{_SECRET_WORD}))[\w-]+=(?!\$)[^&#\s'\"]*", re.IGNORECASE
)
_SECRET_NAME = re.compile(_SECRET_WORD.replace("token|", r"token\b|token_|"), re.IGNORECASE)
_LOCAL_URL = re.compile(r"file:/[^\s'\"]*")
_ABSOLUTE = re.compile(r"(?:^|[=:;])(?:/(?!/|dev/null)\w|~[/\\])|^[A-Za-z]:[/\\]")
_SETTABLE_NAME = re.compile(r"[^=-][^=]*")
# An export does not set these, because its runner manages the download caches and uv's Pythons.
_RESERVED_VARIABLE = re.compile(
    r"(?:UV|PIP)_CACHE_DIR|UV_PYTHON_PREFERENCE|UV_MANAGED_PYTHON|CIREPLAY_(?!PROJECT$)\w+"
)
_CREDENTIALS_REMOVED = "its credentials are left out. Give your own, as in ~/.netrc"


def remove_private_data(export: Export, root: Path) -> Export:
    """Return `export` without private data, or with an `error` if it needs a file of this machine."""
    cleaner = _Cleaner(root, export.plan.layout.checkout)
    try:
        plan = cleaner.clean_plan(export.plan)
    except CellError as error:
        plan = replace(export.plan, steps=(), pins=(), error=export.plan.error or str(error))
    differences = map(cleaner.clean_difference, (*plan.differences, *cleaner.differences))
    plan = replace(
        plan,
        differences=tuple(dict.fromkeys(differences)),
        skip=plan.skip and replace(plan.skip, message=cleaner.clean_message(plan.skip.message)),
        error=plan.error and cleaner.clean_message(plan.error),
    )
    return replace(
        export,
        plan=plan,
        not_replayed_reason=export.not_replayed_reason and cleaner.clean_message(export.not_replayed_reason),
    )


class _Cleaner:
    """Removes private data from one plan, and records a Difference for each removal."""

    def __init__(self, root: Path, checkout: str) -> None:
        self._root = root
        self._checkout = checkout
        spellings = "|".join(map(re.escape, dict.fromkeys([str(root), root.as_posix()])))
        self._root_path = re.compile(rf"(?<![\w./-])(?:{spellings})(?![\w.-])")
        self._home = re.compile(rf"(?<![\w./-]){re.escape(str(Path.home()))}(?=[/\\])")
        self._pass_env_names: list[str] = []  # the names of variables
        self.differences: list[Difference] = []

    def clean_plan(self, plan: ReplayPlan) -> ReplayPlan:
        """Return `plan` without private data.

        Raises CellError if it needs a file that only this machine has.
        """
        for name, _ in plan.repository_overrides:
            why = "the exporting machine used a local clone"
            self.differences.append(
                Difference(aspect="step", name=name, local="fetched from GitHub", why=why)
            )
        cleaned = replace(
            plan,
            steps=tuple(map(self._clean_step, plan.steps)),
            pins=tuple(map(self._clean_pin, plan.pins)),
            variables=self._clean_ci_variables(plan.variables),
            env=self._clean_user_variables(plan.env),
            index_overrides=tuple(
                (self._clean_text(glob), self._clean_index(override))
                for glob, override in plan.index_overrides
            ),
            selection=replace(plan.selection, args=tuple(map(self._clean_argument, plan.selection.args))),
            read_only_mounts=tuple(
                self._get_relative_wheel_path(Path(path))
                for path in plan.read_only_mounts
                if path.endswith(".whl")
            ),
            repository_overrides=(),
        )
        return replace(cleaned, pass_env=tuple(dict.fromkeys((*plan.pass_env, *self._pass_env_names))))

    def clean_difference(self, difference: Difference) -> Difference:
        """Return `difference` without secrets and local paths."""
        name, ci, local = (
            text and self.clean_message(text) for text in (difference.name, difference.ci, difference.local)
        )
        if difference.aspect == "env" and _SECRET_NAME.search(name or ""):
            ci = None
        return replace(difference, name=name, ci=ci, local=local, why=self.clean_message(difference.why))

    def clean_message(self, text: str) -> str:
        """Return a message for the export's comments, on one line and without this machine's paths."""
        text = _LOCAL_URL.sub("a local directory", self._make_relative(text))
        if _ABSOLUTE.match(text) and " " not in text:
            return "a local directory"
        return to_one_line(self._home.sub("~", text), 1000)

    def _clean_text(self, text: str) -> str:
        """Return the text without secrets, and with the runner's checkout in place of the project's root."""
        text = text.replace(f"{self._root.as_uri()}/", f"file://{self._checkout}/")
        return _remove_secrets(self._root_path.sub(lambda _: self._checkout, text))

    def _make_relative(self, text: str) -> str:
        """Return `text` cleaned, with `.` for the project's root. Remaining absolute paths are outside it."""
        return self._clean_text(text).replace(f"file://{self._checkout}", ".").replace(self._checkout, ".")

    def _clean_pin(self, pin: Package) -> Package:
        return replace(pin, url=self._clean_url(pin.url), index=self._clean_url(pin.index))

    def _clean_url(self, url: str | None) -> str | None:
        return url and self._clean_text(url)

    def _clean_step(self, step: PlannedStep) -> PlannedStep:
        texts = [step.script or "", *step.inputs.values()]
        if any(map(_has_secrets, texts)):
            self.differences.append(Difference(aspect="step", name=step.title, why=_CREDENTIALS_REMOVED))
        return replace(
            step,
            title=self._clean_text(step.title),
            script=step.script and self._clean_text(step.script),
            inputs={name: self._clean_text(text) for name, text in step.inputs.items()},
            env=self._clean_ci_variables(step.env),
        )

    def _clean_argument(self, argument: str) -> str:
        cleaned = self._clean_text(argument)
        if self._home.search(cleaned.replace(self._checkout, ".")):
            raise CellError(f"the argument {argument} names a path of this machine. Leave it out.")
        return cleaned

    def _get_relative_wheel_path(self, path: Path) -> str:
        """Return the wheel's `path` relative to the project's root. Raises CellError if it is outside."""
        if not path.is_relative_to(self._root):
            raise CellError(
                f"{path.name} is outside the project, and no other machine has it. Move it inside."
            )
        return path.relative_to(self._root).as_posix()

    def _clean_index(self, url: str) -> str:
        cleaned = self._clean_text(url)
        if cleaned.startswith("file:"):
            why = "the exporting machine used a local directory as an index"
            self.differences.append(Difference(aspect="index", local="the default index", why=why))
            return "default"
        if cleaned != url:
            self.differences.append(Difference(aspect="index", local=cleaned, why=_CREDENTIALS_REMOVED))
        return cleaned

    def _clean_ci_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables of `env` that the export sets. Those with credentials go to `pass_env`."""
        cleaned = {}
        for name, value in env.items():
            if "***" in value or _RESERVED_VARIABLE.fullmatch(name) or not _SETTABLE_NAME.fullmatch(name):
                continue
            if _has_secrets(value):
                self._add_pass_env(name)
            else:
                cleaned[name] = self._clean_text(value)
        return cleaned

    def _clean_user_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables of the user's `env` that hold neither a secret nor a path of this machine."""
        cleaned = {}
        for name, value in env.items():
            relative = self._make_relative(value)
            has_local_path = _ABSOLUTE.search(relative) or _LOCAL_URL.search(relative)
            if has_local_path or _SECRET_NAME.search(name) or _has_secrets(value):
                self._add_pass_env(name)
            else:
                cleaned[name] = self._clean_text(value)
        return cleaned

    def _add_pass_env(self, name: str) -> None:
        why = "its value may be a secret or a path of the exporting machine: set it yourself"
        self.differences.append(Difference(aspect="env", name=name, local="yours", why=why))
        self._pass_env_names.append(name)


def _has_secrets(text: str) -> bool:
    return _remove_secrets(text) != text


def _remove_secrets(text: str) -> str:
    """Return the text without the credentials in its URLs, and with GitHub's tokens masked."""
    text = remove_literal_logins(text)
    while _SECRET_QUERY.search(text):  # Each pass removes one parameter from each URL.
        text = _SECRET_QUERY.sub(r"\1", text)
    return mask_tokens(text)
