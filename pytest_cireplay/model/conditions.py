"""The conditions of a cell that an experiment may change."""

from dataclasses import dataclass, field

# A step with this variable, and every later step, is sealed: it has no network or shared cache.
SEAL = "CIREPLAY_SEALED"
SEAL_MARK = "sealed"  # the name of a file in the directory of a cell that has been sealed


@dataclass(frozen=True, kw_only=True)
class User:
    """An account on the user's machine."""

    name: str
    id: int


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """The ways in which an experiment makes a cell differ from the runner. The defaults change nothing."""

    user: User | None = None  # the user who runs the steps in a sandbox
    untracked_files: tuple[str, ...] = ()  # files of the working tree to add to the copy of a commit

    # These may contain secrets, so only a sealed step gets them. Only their names are stored here: the
    # sandbox reads the values and the files.
    private_variables: tuple[str, ...] = ()
    ignored_files: tuple[str, ...] = ()

    # The probe applies these when pytest or unittest starts, so tox cannot filter them, and they do not
    # affect the installers.
    clock: str | None = None  # the time at which the tests start, in ISO format with an offset
    timezone: str | None = None
    unset_variables: tuple[str, ...] = ()
    in_order: bool = False  # pytest runs the tests in one process, in the order of the Selection
    beyond_commands: bool = False  # the selected tests run even if CI's command leaves them out

    # The name of a separate cell directory, so that the default one keeps its checkpoints.
    directory: str | None = None

    # The run uses no checkpoint of an earlier replay. This is invisible to the tests, so `==` ignores it.
    reinstalls: bool = field(default=False, compare=False)
