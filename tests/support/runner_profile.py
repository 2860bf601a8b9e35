"""Builds the base image's runner profile once for all tests, since most of them run without a network."""

import functools
import tempfile
import threading
from pathlib import Path

from filelock import FileLock

from pytest_cireplay.machine import engine
from pytest_cireplay.run.process import Deadline
from pytest_cireplay.run.sandbox.container import profile
from pytest_cireplay.run.sandbox.container.network import NetworkSettings


@functools.cache
def ensure_profile_image(base_name):
    with FileLock(Path(tempfile.gettempdir(), "cireplay-test-profile.lock")), engine.connect() as client:
        base_id = client.inspect_image(base_name)["Id"]
        if profile.list_images(client, profile.compute_label(base_id)):
            return
        deadline, network = Deadline(threading.Event(), 600), NetworkSettings(network="host")
        _, is_complete = profile.build_image(
            client, base_id, deadline, network=network, incomplete_label="test"
        )
        assert is_complete, "apt's mirrors are unreachable"
