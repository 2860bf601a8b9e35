"""The process that `startup.py` substitutes for `tox --ci-replay`. It reads none of the project's files."""

import os
import sys
from importlib.metadata import entry_points

from tox.run import run

from pytest_cireplay.isolation import is_installed_from_tree
from pytest_cireplay.toxplugin.entry import NEUTRAL_CONFIG

tree_plugins = [plugin.name for plugin in entry_points(group="tox") if is_installed_from_tree(plugin)]
if tree_plugins:
    disabled_plugins = os.environ.get("TOX_DISABLED_EXTERNAL_PLUGINS", "")
    os.environ["TOX_DISABLED_EXTERNAL_PLUGINS"] = ",".join([disabled_plugins, *tree_plugins])

arguments = sys.argv[1:]
separator_index = arguments.index("--") if "--" in arguments else len(arguments)
# The last -c overrides the user's. The first applies where tox ignores options after an unknown one.
config_option = ["-c", str(NEUTRAL_CONFIG)]
sys.argv[0] = "tox"
run([*config_option, *arguments[:separator_index], *config_option, *arguments[separator_index:]])
