"""Pairing of jobs and cells when more share a name than a matrix can have."""

from dataclasses import replace

from pytest_cireplay.conventions.cells import make_cell
from pytest_cireplay.model.ci import Job, Run
from pytest_cireplay.sources.merge import merge_runs

MANY = range(300)


def make_jobs(evidence, name, url=""):
    listed = (Job(evidence=evidence, source="run", name=name.format(n), url=url.format(n)) for n in MANY)
    return Run(jobs=tuple(listed))


def test_jobs_of_one_name_are_paired_by_their_ids():
    merged = merge_runs([make_jobs(evidence, "test", "run/job/{}") for evidence in ("api", "drci")])
    assert [job.url for job in merged.jobs] == [f"run/job/{n}" for n in MANY]


def test_truncated_names_match_full_names():
    merged = merge_runs([make_jobs("drci", "test {} lo..."), make_jobs("page", "test {} long")])
    assert [job.name for job in merged.jobs] == [f"test {n} long" for n in MANY]


def test_identical_cells_of_two_matrices_are_paired_one_to_one():
    cell = make_cell({"python": "3.11"})
    runs = [Run(cells=tuple(replace(cell, id=f"{name}{n}") for n in MANY)) for name in "ab"]
    assert [cell.id for cell in merge_runs(runs).cells] == [f"a{n}" for n in MANY]
