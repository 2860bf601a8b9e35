"""Declares the options that the pytest plugin (as `--ci-NAME`), `cireplay` and `[tool.cireplay]` share.

Every run of pytest imports this, so it imports nothing.
"""

AUTO = "auto"  # the source that means the checkout's failed run
PARENT_NODE = "ci-replay"  # To pytest, the cells are the children of this node.
NODE_PREFIX = f"{PARENT_NODE}::"  # With a cell's id after it, this is the cell's node id.
SESSION_PLUGIN = "cireplay-session"  # registered only in the pytest that runs a replay
BACKENDS = ("auto", "venv", "docker", "tox")
SYSTEMS = ("auto", "image", "host")

# The name, the action, the value's name in the help, and the help.
OPTIONS = (
    (
        "backend",
        "store",
        "NAME",
        "auto (Docker for a job with an image, else a sandbox), venv, docker or tox",
    ),
    ("system", "store", "NAME", "a sandbox's root file system: auto, image (CI's) or host (this machine's)"),
    ("cell", "append", "SEL", "select cells: a job's name, an id, a glob, or key=value,...; may repeat"),
    ("failed", "store_true", None, "only the cells that failed in CI, and in them the tests that failed"),
    ("jobs", "store", "N", "how many cells run at once (default: one per core)"),
    ("anyway", "store_true", None, "also run cells whose OS or GPU this machine lacks"),
    ("share-gpu", "store_true", None, "let parallel cells share a GPU (default: one cell per GPU)"),
    ("strict", "store_true", None, "any difference from CI makes the cell an error"),
    ("image", "append", "FROM=TO", "use the image TO for those that match the glob FROM; may repeat"),
    ("index", "append", "FROM=TO", "use the index TO (`default`: your own) for the glob FROM; may repeat"),
    ("as-of", "store", "DATE|now", "resolve what is not pinned as of this date (default: the job's start)"),
    ("refresh", "store_true", None, "resolve and pull again, instead of reusing cached environments"),
    ("checkout", "store_true", None, "test CI's commit, not the working tree"),
    ("python", "store", "PATH", "run in this existing environment, installing nothing"),
    ("run-steps", "store_true", None, "where there is no sandbox, let CI's steps run unconfined, as you"),
    ("skip-step", "append", "GLOB", "omit the steps whose name or first line matches; may repeat"),
    ("set", "append", "KEY=VALUE", "change a value of the cell, such as python=3.11; may repeat"),
    ("repository", "append", "OWNER/NAME=PATH", "use a local clone instead of fetching it; may repeat"),
    ("network", "store", "NAME", "host shares this machine's network; any other name is a Docker network"),
    ("timeout", "store", "S", "seconds that a cell's installs, and then its tests, may take"),
    ("report", "append", "FILE", "write a report: .json, .md or .html; may repeat"),
    ("event", "store", "NAME", "the event that a workflow file is read for (default: pull_request)"),
)


def list_option_declarations() -> list[tuple[str, dict[str, object]]]:
    """Return each option's name, with its keyword arguments for argparse.

    Each default is None, so that the value in `[tool.cireplay]` applies.
    """
    declared = []
    for name, action, metavar, help_text in OPTIONS:
        keywords: dict[str, object] = {"action": action, "default": None, "help": help_text}
        if metavar:
            keywords["metavar"] = metavar
        declared.append((name, keywords))
    return declared


def get_option_values(parsed: object, prefix: str = "") -> dict[str, object]:
    """Return each option's value in argparse's namespace, where its name has `prefix`."""
    return {name: getattr(parsed, prefix + name.replace("-", "_"), None) for name, *_ in OPTIONS}


def format_arguments(options: dict[str, object], prefix: str = "--") -> list[str]:
    """Return the command-line arguments for `options`."""
    arguments = []
    for name, given_value in options.items():
        values = given_value if isinstance(given_value, list) else [given_value]
        for value in values:
            if value is True:
                arguments.append(f"{prefix}{name}")
            elif value not in (None, False):
                arguments.append(f"{prefix}{name}={value}")
    return arguments


def split_node_ids(options: dict[str, object], paths: list[str]) -> tuple[dict[str, object], list[str]]:
    """Return the options with the cells that `paths` name by node id selected, and the other paths."""
    cells = [path.removeprefix(NODE_PREFIX) for path in paths if path.startswith(NODE_PREFIX)]
    others = [path for path in paths if not path.startswith(NODE_PREFIX)]
    if not cells:
        return options, others
    already_selected = options["cell"] if isinstance(options["cell"], list) else []
    return {**options, "cell": [*already_selected, *cells]}, others
