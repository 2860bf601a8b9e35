"""Builds the model's Job from a finished JobReader."""

import re
from dataclasses import replace

from pytest_cireplay import limits
from pytest_cireplay.conventions.pytorch.called_jobs import get_runner_and_image
from pytest_cireplay.conventions.runners import normalize_arch
from pytest_cireplay.model.ci import Conclusion, FailedTest, Failure, Job, Step
from pytest_cireplay.sources.logs import step_context
from pytest_cireplay.sources.logs.containers import Container
from pytest_cireplay.sources.logs.job import JobReader
from pytest_cireplay.sources.logs.outcome import Segment, infer_conclusion
from pytest_cireplay.sources.logs.setup import Checkout, infer_os

_MAX_TOLERATED = 5  # the maximum length of a job's `if_tolerated` chain


def summarize_job(reader: JobReader) -> Job:
    """Return the job that a closed reader has read."""
    return _build_job(reader, reader.segments, _MAX_TOLERATED)


def _build_job(reader: JobReader, segments: list[Segment], max_tolerated: int) -> Job:
    setup = reader.setup
    conclusion, deciding_segment = infer_conclusion(segments, reader.post_steps, reader.ended)
    if reader.ends_with_pass and not any(segment.conclusion or segment.tests for segment in segments):
        conclusion = "success"  # The log was trimmed at a passing pytest summary, and shows no failure.
    # The segments after the failure only clean up.
    work_segments = _slice_through(deciding_segment, segments)
    main_segment, command = _find_main_segment(work_segments, setup.inputs.get("script"))
    project = setup.find_project_checkout() or Checkout(repository="")
    job = Job(
        evidence="log",
        source=reader.source,
        name=setup.name or reader.name,
        conclusion=conclusion,
        repository=project.repository or None,
        commit=project.commit,
        ref=project.ref,
        parents=project.parents,
        started=reader.started,
        finished=reader.last_time if reader.ended else None,
        arch=setup.arch or reader.pip.arch or normalize_arch(setup.inputs.get("architecture", "")),
        runner=setup.runner or setup.inputs.get("runner") or None,
        runner_image=setup.runner_image,
        services=tuple(service.image for service in setup.services),
        service_settings=tuple(setup.services),
        uses=setup.uses,
        inputs=setup.inputs,
        actions=setup.actions,
        steps=_build_steps(segments, deciding_segment),
        test_command=command,
        seeds=reader.seeds.values,
    )
    job = _add_runner_and_image(job, reader, main_segment, project)
    job = _add_environment(job, reader, main_segment)
    job = _add_failed_tests(job, segments, work_segments)
    job = _add_cause(job, _find_cause_segment(conclusion, deciding_segment, main_segment), segments)
    if conclusion == "failure" and job.failed_step and max_tolerated:
        tolerating = [
            replace(each, tolerated=True) if each is deciding_segment else each for each in segments
        ]
        job = replace(job, if_tolerated=_build_job(reader, tolerating, max_tolerated - 1))
    return job


def _slice_through(last: Segment | None, segments: list[Segment]) -> list[Segment]:
    for index, segment in enumerate(segments):
        if segment is last:
            return segments[: index + 1]
    return segments


def _add_runner_and_image(job: Job, reader: JobReader, main_segment: Segment, project: Checkout) -> Job:
    """Return `job` with the OS, the container and the directories in which its tests ran."""
    setup = reader.setup
    container = main_segment.container or setup.container
    rootdir = main_segment.session.rootdir if main_segment.session else None
    platform = main_segment.session.platform if main_segment.session else None
    workspace = _get_workspace(project, container, rootdir)
    job = replace(
        job,
        os=setup.os or infer_os(platform or ""),
        gpu=setup.gpu,
        workspace=workspace,
        test_directory=step_context.get_relative_directory(rootdir, workspace) if rootdir else None,
    )
    if container is None:
        # On Kubernetes, as in PyTorch's linux_job_v3, the log shows no container, only the inputs.
        _, image = get_runner_and_image(setup.uses or "", setup.inputs)
        return replace(job, os=job.os or "linux", image=image) if image and setup.inputs else job
    return replace(
        job,
        os=job.os or "linux",
        gpu=job.gpu or container.gpu,
        image=container.image,
        image_digest=setup.get_image_digest(container.image),
    )


def _get_workspace(project: Checkout, container: Container | None, rootdir: str | None) -> str | None:
    """Return the project's directory as the tests saw it."""
    if project.directory and container:
        return container.mounts.get(project.directory, project.directory)
    if project.directory:
        return project.directory
    if project.repository:
        return None
    return step_context.find_workspace(rootdir or "")


def _add_environment(job: Job, reader: JobReader, main_segment: Segment) -> Job:
    """Return the job with the Python and the packages of its main segment."""
    environment = main_segment.environment or step_context.snapshot_environment(
        reader.environments, None, None
    )
    python = environment.python
    if not main_segment.session:
        python = _find_later_test_python(reader.segments) or python
    return replace(job, python=python, packages=dict(sorted(environment.packages.items())))


def _add_failed_tests(job: Job, segments: list[Segment], work_segments: list[Segment]) -> Job:
    """Return `job` with the failed tests of its failed step and of later failed steps.

    If the failed step has no failed tests, those of `work_segments` are used.
    """
    failed_segment = work_segments[-1] if job.conclusion == "failure" else Segment()
    counted_segments = work_segments
    if failed_segment.tests:
        counted_segments = [segment for segment in segments[len(work_segments) - 1 :] if segment.errors]
    tests: dict[str, FailedTest] = {}
    for segment in counted_segments:
        for test in segment.tests:
            if test.id not in tests or not tests[test.id].message:
                tests[test.id] = test
    return replace(
        job,
        failed_step=failed_segment.step.title if failed_segment.step else None,
        failed_tests=tuple(tests.values())[: limits.LOG_FAILED_TESTS],
        ignores_test_failures=bool(
            failed_segment.step and tests and (failed_segment.ignores_tests or not failed_segment.tests)
        ),
        ran_no_tests=_ran_no_tests(segments),
    )


def _ran_no_tests(segments: list[Segment]) -> bool:
    """Return whether test runners started, and none of them had a test that passed or failed."""
    sessions = [session for segment in segments for session in segment.sessions]
    if sessions:
        return all(session.is_empty for session in sessions)
    return any(segment.has_empty_unittest for segment in segments)


def _find_cause_segment(
    conclusion: Conclusion | None, deciding_segment: Segment | None, main_segment: Segment
) -> Segment | None:
    """Return the segment that contains the cause of the failure, if there is one."""
    if conclusion == "failure":
        return deciding_segment
    if conclusion == "cancelled" and deciding_segment and _has_real_error(deciding_segment):
        return deciding_segment
    if conclusion is None and main_segment.tests:  # The log stops before the job's end.
        return main_segment
    return None


def _add_cause(job: Job, cause_segment: Segment | None, segments: list[Segment]) -> Job:
    if cause_segment:
        job = replace(
            job, cause=cause_segment.cause, traceback=cause_segment.traceback, failure=cause_segment.failure
        )
    if any(segment.timed_out for segment in segments):
        job = replace(job, failure=replace(job.failure or Failure(), was_killed=True))
    return job


def _has_real_error(cancelled: Segment) -> bool:
    """Return whether the segment `cancelled` shows an error other than the cancellation itself."""
    if cancelled.tests:
        return True
    cause = cancelled.cause or ""
    return bool(re.search(r"Error\b|(?i:\berror:|fatal)", cause)) and "KeyboardInterrupt" not in cause


def _find_main_segment(work_segments: list[Segment], input_script: str | None) -> tuple[Segment, str | None]:
    """Return the segment whose environment a replay needs, and its test command.

    This is the last segment that ran tests. If none did, it is the failed segment, the last that installed
    packages, or an empty Segment.
    """
    final_segment = work_segments[-1]
    if final_segment.conclusion and (command := _find_test_command(final_segment, input_script)):
        return final_segment, command
    for segment in reversed(work_segments):
        if segment.sessions:
            return segment, _find_test_command(segment, input_script)
    failed_segment = final_segment if final_segment.errors and final_segment.step else None
    for segment in reversed(work_segments[-50:]):  # such as unittest, or pytest with its output in a file
        if segment.step and segment.step.script and (command := _find_test_command(segment, input_script)):
            return failed_segment or segment, command
    return failed_segment or _find_last_install_segment(work_segments), None


def _find_last_install_segment(work_segments: list[Segment]) -> Segment:
    """Return the last segment that installed, else the last with an environment, else an empty one."""
    installed = [segment for segment in work_segments if segment.installed]
    candidates = installed or [segment for segment in work_segments if segment.environment]
    return candidates[-1] if candidates else Segment()


def _find_test_command(segment: Segment, input_script: str | None) -> str | None:
    step = segment.step or Step(title="")
    if input_script and segment.container and "SCRIPT" in step.env:
        script: str | None = input_script  # PyTorch's linux_job runs its input through a wrapper.
    else:
        # Retry actions take their script from the input `command` or `run`.
        script = step.script or step.inputs.get("command") or step.inputs.get("run")
    return step_context.find_command(script, step.shell, segment.sessions, segment.session)


def _find_later_test_python(segments: list[Segment]) -> str | None:
    """Return the Python of tests that ran although an earlier step had failed."""
    for segment in segments:
        if segment.session and segment.environment:
            return segment.environment.python
    return None


def _build_steps(segments: list[Segment], deciding_segment: Segment | None) -> tuple[Step, ...]:
    """Return the steps, each marked by whether it failed the job or was allowed to fail."""
    steps = []
    is_decided = False
    for segment in segments:
        if step := segment.step:
            if segment.conclusion != "failure":
                steps.append(step)
            elif segment is deciding_segment:
                steps.append(replace(step, failed=True))
            elif is_decided:
                # A later failure may be a consequence of the first, so it counts only if it has its own
                # findings.
                steps.append(replace(step, failed=bool(segment.failure and segment.failure.findings)))
            else:
                steps.append(replace(step, may_fail=True))
        is_decided = is_decided or segment is deciding_segment
    return tuple(steps)
