"""Parses the dates and times that options, logs and APIs give, all in ISO 8601."""

import re
from datetime import UTC, datetime

_FRACTION_OF_A_SECOND = re.compile(r"\.\d+")


def parse_date(value: object) -> datetime:
    """Return the moment in UTC, to the second. A bare date is its first second, and no zone means UTC.

    Raises ValueError, whose message completes the sentence "It must be ...".
    """
    text = _FRACTION_OF_A_SECOND.sub("", str(value))
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo is None:
            return moment.replace(tzinfo=UTC)
        return moment.astimezone(UTC)
    except ValueError, OverflowError:
        raise ValueError("a date such as 2025-07-02, or a time such as 2025-07-02T08:00:00Z") from None


def try_parse_date(value: object) -> datetime | None:
    """Return the time in UTC, or None if `value` is not a date."""
    try:
        return parse_date(value)
    except ValueError:
        return None
