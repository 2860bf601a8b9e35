from datetime import UTC, datetime

import pytest

from pytest_cireplay.dates import parse_date, try_parse_date


@pytest.mark.parametrize(
    "text", ["2025-07-02", "2025-07-02T00:00:00.1234567Z", "2025-07-02 02:00:00+02:00", "2025-07-02T00:00"]
)
def test_each_format_is_parsed_to_utc(text):
    moment = parse_date(text)
    assert (moment, moment.tzinfo) == (datetime(2025, 7, 2, tzinfo=UTC), UTC)


@pytest.mark.parametrize("value", [None, "", "yesterday", "2025-13-01", "0001-01-01T00:00:00+14:00"])
def test_invalid_date_is_rejected(value):
    assert try_parse_date(value) is None
