"""Pins a job that has no date to the time of its first install, so that its runs get the same packages."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pytest_cireplay.dates import try_parse_date
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.run.context import Context
from pytest_cireplay.store.files import read_record, write_record
from pytest_cireplay.store.layout import CacheDirectory, compute_key

CUTOFF_EXPIRY_SECONDS = 3600


@dataclass(frozen=True, kw_only=True)
class PackageCutoff:
    """The upload-time limit for the packages of a job that has no date."""

    time: datetime
    is_new: bool  # this run is the first install, so it needs no upload-time limit


def get_package_cutoff(plan: ReplayPlan, context: Context) -> PackageCutoff | None:
    """Return the job's cutoff, or None if the plan has a date or installs nothing.

    A cutoff older than CUTOFF_EXPIRY_SECONDS is replaced, but not during one replay: its runs have to be
    comparable.
    """
    if plan.as_of or plan.existing_python:
        return None
    key = compute_key(str(context.project.root), context.project.directory, plan.cell.id)
    record = context.cache / CacheDirectory.HOLDS / f"{key}.json"

    def load_or_renew() -> PackageCutoff:
        # Rounded up, so that the cutoff includes a release from earlier in this second.
        now = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=1)
        time = try_parse_date(read_record(record).get("time"))
        if time and not context.refresh and 0 <= (now - time).total_seconds() < CUTOFF_EXPIRY_SECONDS:
            return PackageCutoff(time=time, is_new=False)
        write_record(record, {"time": now.isoformat()})
        return PackageCutoff(time=now, is_new=True)

    cutoff = context.compute_once(record, load_or_renew)
    return PackageCutoff(time=cutoff.time, is_new=context.is_first(record) and cutoff.is_new)
