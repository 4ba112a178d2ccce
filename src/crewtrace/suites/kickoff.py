"""Kicks off one case in this process, with its label, mocks and recording."""

from __future__ import annotations

import copy
import os
import shutil
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import cast
from unittest import mock

from crewtrace import conventions, testing
from crewtrace.errors import CrewtraceError
from crewtrace.integrations.lifecycle import instrument
from crewtrace.redaction import redact, redact_case, remembering
from crewtrace.suites import case_names, target
from crewtrace.suites.completion import completed
from crewtrace.suites.conversation import Conversation
from crewtrace.suites.job import SECRET_IN_NAME, Job, JobError
from crewtrace.suites.person import Person
from crewtrace.suites.simulated_user import UserUnavailable
from crewtrace.testing.cassettes.player import playing
from crewtrace.testing.cassettes.reuser import reusing
from crewtrace.testing.mocks import mocking
from crewtrace.testing.setup_errors import SetupErrors
from crewtrace.testing.variants import changed
from crewtrace.text import one_line
from crewtrace.tracing import labels, run_ledger


def perform(found: object, job: Job) -> JobError | None:
    """Run a job on the target `found`, and return why it did not finish, if it did not."""
    # The target adds patterns and keys as it is imported, as it is built and as it runs.
    has_begun = not _has_secret(job.case)
    is_renamed = job.raw_name not in ("", job.case)
    # A task may put such a secret into a sentence, where it has no name to be known by.
    with remembering(case_names.secrets_of(job.setup.inputs) if is_renamed else ()):
        job_error = _perform(found, job) if has_begun else None
    recordings = job.recordings
    if _has_secret(job.case):
        if recordings and has_begun:
            recordings.drop_repeats_after(job.case, 0)
        return SECRET_IN_NAME
    if recordings and is_renamed and recordings.file(job.case, job.repeat).exists():
        recordings.drop_repeats_after(job.raw_name, 0)
    return job_error


def _has_secret(name: str) -> bool:
    return redact_case(name) != name


def _perform(found: object, job: Job) -> JobError | None:
    person, job_error = Person(job.setup.human or ()), None
    try:
        with _labelled(job), person.at_the_console(), ExitStack() as stack:
            setup_errors = _stand_in(job, stack)
            made = target.built(found)
            instrument(job.store)  # the target may have named a store of its own
            if job.setup.is_conversation:
                job_error = _ending_of(Conversation(found, made, job, person, setup_errors).hold)
            else:
                inputs = copy.deepcopy(dict(job.setup.inputs))
                inputs = target.spelt_as_declared(made, inputs, job.setup.headings)
                job_error = _ending_of(
                    lambda: completed(made, target.kick_off(made, inputs), person)
                )
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        job_error = JobError(_described(error), is_undecided=isinstance(error, UserUnavailable))
    if person.failure:
        return JobError(person.failure)
    if not job_error and (left_over := person.left_over()):
        job.log.warn(left_over)
    return job_error


@contextmanager
def _labelled(job: Job) -> Iterator[None]:
    """Label the job's runs, in the environment too, for threads and processes with no context."""
    variables = {
        labels.CASE_VARIABLE: job.case,
        labels.EXPERIMENT_VARIABLE: job.experiment,
        run_ledger.VARIABLE: str(job.notes),
    }
    metadata = {conventions.VARIANT: job.variant.name} if job.variant else {}
    with (
        mock.patch.dict(os.environ, variables),
        labels.label(case=job.case, experiment=job.experiment, metadata=metadata),
    ):
        yield


def _stand_in(job: Job, stack: ExitStack) -> list[SetupErrors]:
    """Enter the job's variant, its recording, and then its mocks, which so have the first word."""
    recordings, setup, errors = job.recordings, job.setup, []
    if job.variant and job.variant.changes:
        stack.enter_context(changed(job.variant.changes, job.log.note_change))
    if recordings and recordings.mode == "replay":
        path = recordings.file_to_replay(job.case, job.repeat, job.raw_name)
        if not path.exists():
            raise CrewtraceError(
                f"there is no recording {path}. Make it with {recordings.record_flag}"
            )
        if not recordings.file(job.case, 1).exists():  # a miss would show the secret in its name
            path = shutil.copyfile(
                path, job.notes.with_name(recordings.file(job.case, job.repeat).name)
            )
        errors.append(stack.enter_context(playing(Path(path))))
        stack.enter_context(errors[-1].raised_at_the_end())
    elif recordings and recordings.mode == "reuse":
        # Never another repeat's: the same answers would count twice as evidence.
        if (path := recordings.file(job.case, job.repeat)).exists():
            stack.enter_context(reusing(path, as_one=setup.is_conversation or bool(setup.human)))
    elif recordings:
        stack.enter_context(testing.recording(recordings.file(job.case, job.repeat)))
    if setup.tools or setup.real_tools is not None:
        errors.append(stack.enter_context(mocking(setup.tools, setup.real_tools)))
    if setup.only_tasks:
        given = cast("dict[str, str]", setup.given)  # a job's stored outputs have been looked up
        stack.enter_context(testing.only_tasks(*setup.only_tasks, given=given))
    return errors


def _ending_of(work: Callable[[], object]) -> JobError | None:
    try:
        work()
    except CrewtraceError:
        raise
    except Exception as error:
        return JobError(_described(error), is_raised=True)
    return None


def _described(error: BaseException) -> str:
    if isinstance(error, CrewtraceError):
        return redact(str(error))
    own = [f for f in traceback.extract_tb(error.__traceback__) if _is_the_users(f.filename)]
    place = f" (at {os.path.relpath(own[-1].filename)}:{own[-1].lineno})" if own else ""
    return one_line(redact(f"it raised {type(error).__name__}: {error}"), 500) + place


def _is_the_users(file: str) -> bool:
    ours = os.path.dirname(os.path.dirname(__file__))  # noqa: PTH120
    return file.startswith(os.getcwd()) and not file.startswith((ours, sys.prefix))  # noqa: PTH109
