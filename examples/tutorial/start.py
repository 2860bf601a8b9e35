"""Sets up the project of docs/tutorial.md in a new directory: `python start.py DIRECTORY`.

The directory becomes a git repository with one commit. It also gets job.log, the log of a red job at that
commit. We wrote that log in GitHub's format, around the output of pip and pytest.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
GIT = ["git", "-c", "user.name=Tutorial", "-c", "user.email=tutorial@example.org"]
# With a fixed date, the commit has the hash that the tutorial shows.
DATES = {"GIT_AUTHOR_DATE": "2025-07-02T07:59:00Z", "GIT_COMMITTER_DATE": "2025-07-02T07:59:00Z"}
COMMIT_IN_LOG = "0" * 40


def main(directory: Path) -> None:
    def git(*arguments: str) -> str:
        return subprocess.check_output(
            [*GIT, *arguments], cwd=directory, env=os.environ | DATES, text=True
        ).strip()

    shutil.copytree(HERE / "prices", directory, ignore=shutil.ignore_patterns("__pycache__"))
    (directory / ".gitignore").write_text("job.log\nfix.patch\n", encoding="utf-8")
    git("init", "--quiet", "--initial-branch=estimates")
    git("add", "--all")
    git("commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message=Add estimates")

    log = (HERE / "job.log").read_text(encoding="utf-8")
    (directory / "job.log").write_text(log.replace(COMMIT_IN_LOG, git("rev-parse", "HEAD")), encoding="utf-8")
    shutil.copy(HERE / "fix.patch", directory)


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit("usage: python start.py DIRECTORY, where DIRECTORY does not exist yet")
    main(Path(sys.argv[1]))
