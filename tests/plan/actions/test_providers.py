"""Adding an action takes one module and one line of `_PROVIDERS`."""

import importlib
import pkgutil

from pytest_cireplay.model.ci import Step
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.model.provision import Provision
from pytest_cireplay.plan import actions
from pytest_cireplay.plan.actions.tools import format_install_command
from pytest_cireplay.replay.export import build_exports_without_replay
from pytest_cireplay.replay.planning import plan_cells
from pytest_cireplay.replay.reading import read_request


def test_every_action_of_every_module_is_provided():
    for module in pkgutil.iter_modules(actions.__path__):
        for name in getattr(importlib.import_module(f"{actions.__name__}.{module.name}"), "ACTIONS", ()):
            assert actions.get_provision(Step(title="", uses=f"{name}@v1")), f"{name} is not in _PROVIDERS"


def test_a_new_provider_is_planned_and_exported_with_no_other_change(project, monkeypatch):
    def setup_just(step):
        return Provision(script=format_install_command("rust-just", step.inputs.get("just-version")))

    monkeypatch.setitem(actions._PROVIDERS, "extractions/setup-just", setup_just)
    steps = [
        {"uses": "actions/checkout@v4"},
        {"uses": "extractions/setup-just@v3", "with": {"just-version": "1.40"}},
        {"run": "just test"},
    ]
    project.write({"ci.yml": {"jobs": {"test": {"runs-on": "ubuntu-latest", "steps": steps}}}})
    request = read_request([str(project.root / "ci.yml")], {}, cwd=project.root)

    [plan] = plan_cells(request, Machine(os="linux", arch="x86_64"))
    assert [step.uses or step.script for step in plan.steps] == ["extractions/setup-just@v3", "just test"]
    assert (plan.cell.ci.unfetched_references, plan.differences) == ((), ())
    [export] = build_exports_without_replay(request, "script")
    assert (export.plan.error, export.plan.steps) == (None, plan.steps)
