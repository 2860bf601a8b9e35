"""Masking of values that differ between equivalent runs."""

import pytest

from pytest_cireplay.conventions.noise import mask_setting
from pytest_cireplay.model.ci import Job


@pytest.mark.parametrize("directory", ["/tmp", "/var/folders/q1/x7k_2m/T"])
def test_a_temporary_file_is_masked_in_a_setting(directory):
    job = Job(evidence="log", source="job.log")
    assert mask_setting(f"cat {directory}/tmpk3x9 > out", job) == "cat # > out"
