"""The detectors, with one module for each kind of cause."""

from pytest_cireplay.experiments.why.detector import Detector
from pytest_cireplay.experiments.why.detectors import (
    clock,
    commit,
    env,
    file,
    history,
    order,
    package,
    python,
    seed,
    timezone,
    user,
)

# Of two detectors that have the same Priority, the earlier one here goes first.
DETECTORS: tuple[Detector, ...] = (
    order.PolluterDetector(),
    order.SameModuleDependencyDetector(),
    seed.LoggedSeedDetector(),
    seed.UnloggedSeedDetector(),
    timezone.TimezoneDetector(),
    env.UserVariablesDetector(),
    file.UserFilesDetector(),
    history.FullHistoryDetector(),
    user.UserAccountDetector(),
    clock.ClockDetector(),
    env.JobVariablesDetector(),
    python.PythonVersionDetector(),
    commit.LatestCommitsDetector(),
    package.MentionedReleaseDetector(),
    commit.EarlierCommitsDetector(),
    package.AnyReleaseDetector(),
    commit.AnyCommitDetector(),
    package.ReleaseAndCommitDetector(),
    commit.NewTestDetector(),
    order.OtherModuleDependencyDetector(),
)
