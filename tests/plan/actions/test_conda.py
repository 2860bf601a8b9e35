"""The actions that make a conda environment."""

import pytest


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_login_shell_stops_at_a_failed_command_after_setup_miniconda(project):
    setup = {"uses": "conda-incubator/setup-miniconda@v4", "with": {"activate-environment": "base"}}
    step = {"shell": "bash -l {0}", "run": 'echo "saw $CONDA_DEFAULT_ENV"\n(exit 3) | cat\necho done'}
    result = project.workflow(setup, step).run()
    assert (result.seen, "exit code 3" in result.cell["reason"]) == (["base"], True)
