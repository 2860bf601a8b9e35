from pytest_cireplay.isolation import find_tree_root, isolate_process
lazy from pytest_cireplay.cli.main import run_and_exit

isolate_process(find_tree_root())  # An installation with `pip install --target` has no startup hook.
run_and_exit()
