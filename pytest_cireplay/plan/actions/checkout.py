"""Provides actions/checkout for other repositories. The project's checkout is a copy of the working tree."""

import shlex

from pytest_cireplay.model.ci import Step
from pytest_cireplay.model.provision import Provision
from pytest_cireplay.plan.actions.provision import is_true

# The clone from `--ci-repository` may lack the branch, or have it only as a remote-tracking branch.
_CHECK_OUT = """\
url={url} ref={ref}
mkdir -p {path} && cd {path}
find . -mindepth 1 -maxdepth 1 -exec rm -rf {{}} +
git init -q && git remote add origin "$url"
fetch() {{ git fetch -q {depth} origin "$1"; }}
case $(git ls-remote --get-url origin) in
  file:*) fetch "$ref" || fetch "origin/$ref" || fetch HEAD ;;
  *) fetch "$ref" ;;
esac
git checkout -q --detach FETCH_HEAD
"""


def check_out(step: Step) -> Provision:
    """Fetch the repository with git, and without CI's token."""
    inputs = step.inputs
    depth = inputs.get("fetch-depth", "1")
    is_shallow = depth.isdigit() and int(depth) > 0
    ref = inputs.get("ref", "").strip().lstrip("-")
    script = _CHECK_OUT.format(
        url=shlex.quote(f"https://github.com/{inputs.get('repository', '')}"),
        ref=shlex.quote(ref or "HEAD"),
        path=shlex.quote(inputs.get("path") or "."),
        depth=f"--depth={depth}" if is_shallow else "--tags",
    )
    if patterns := inputs.get("sparse-checkout", "").strip():
        mode = "--cone" if is_true(inputs.get("sparse-checkout-cone-mode") or "true") else "--no-cone"
        arguments = shlex.join(filter(None, map(str.strip, patterns.splitlines())))
        script += f"git sparse-checkout set {mode} -- {arguments}\n"
    submodules = inputs.get("submodules", "").strip().lower()
    if submodules in ("true", "recursive"):
        script += f"git submodule update --init{' --recursive' if submodules == 'recursive' else ''}\n"
    return Provision(script=script)


ACTIONS = {"actions/checkout": check_out}
