"""Simulates the passing of time in a cache."""

import json
from datetime import datetime, timedelta
from pathlib import Path


def expire_package_cutoffs(cache):
    """Move the time of each job's first install back by an hour."""
    for path in Path(cache).glob("holds/*.json"):
        time = datetime.fromisoformat(json.loads(path.read_text())["time"]) - timedelta(hours=1)
        path.write_text(json.dumps({"time": time.isoformat()}))
