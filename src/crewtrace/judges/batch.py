"""Puts many questions to one model, a few at a time, and stops once it is unreachable."""

from __future__ import annotations

import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from typing import Protocol

from pydantic import BaseModel

from crewtrace.judges import replies, spend
from crewtrace.judges.endpoint import URL_VARIABLE, JudgeEndpoint
from crewtrace.judges.reply_form import form_for
from crewtrace.model.run import Spend
from crewtrace.rules.judge_question import Judgement, NoJudgement, Question
from crewtrace.text import count, one_line, seconds

AT_ONCE = 4
_FAILURES_IN_A_ROW = 3
_PROGRESS_EVERY_S = 2.0
_ABOUT_THE_REQUEST = (400, 413, 422)  # such as a text that is too long: the next may fare better

Answer = Judgement | NoJudgement
Keep = Callable[[Question, Judgement], None]


class Ask(Protocol):
    def __call__(self, messages: list[dict[str, str]], form: type[BaseModel] | None = None) -> str:
        """Give the reply, on any thread. It is JSON in that form, if the provider can do that."""


# All that judges need of a model. It is given where the model is, and who is told of each bill.
Connect = Callable[[JudgeEndpoint, Callable[[Spend], None]], Ask]


class _Unanswered(NoJudgement):
    """A failure that is the endpoint's fault, not the question's."""


class _SpendTracker:
    def __init__(self) -> None:
        self.paid: list[Spend] = []
        self._payer = spend.payer.get()

    def pay(self, bill: Spend) -> None:
        self.paid.append(bill)
        if self._payer:
            self._payer.pay(bill)

    def refusal(self) -> NoJudgement | None:
        reason = self._payer and self._payer.refusal()
        return NoJudgement(f"the judge was not asked: {reason}") if reason else None


def ask(
    connect: Connect, endpoint: JudgeEndpoint, questions: Collection[Question], keep: Keep
) -> dict[str, Answer]:
    """Ask the questions, and return the answers by digest.

    `keep` gets each judgement as it comes, so that Ctrl-C loses none.
    """
    model, tracker = one_line(endpoint.model), _SpendTracker()
    if refusal := tracker.refusal():
        return {question.digest: refusal for question in questions}
    _say(f"Asking {model} to judge {count(len(questions), 'output')}")
    answers: dict[str, Answer] = {}
    last_note = time.monotonic()
    for question, answer in _answers(
        connect(endpoint, tracker.pay), endpoint, deque(questions), keep, tracker
    ):
        answers[question.digest] = answer
        if time.monotonic() - last_note >= _PROGRESS_EVERY_S:
            last_note = time.monotonic()
            _say(f"{model}: {len(answers):,} of {len(questions):,}")
    if tracker.paid:
        _say(f"{model} {spend.summary(tracker.paid)}")
    return answers


def _answers(
    call: Ask, endpoint: JudgeEndpoint, waiting: deque[Question], keep: Keep, tracker: _SpendTracker
) -> Iterator[tuple[Question, Answer]]:
    done: queue.SimpleQueue[tuple[Question, Answer]] = queue.SimpleQueue()
    deadlines: dict[Question, float] = {}
    failures: list[NoJudgement] = []

    def work(question: Question) -> None:
        answer = _one(call, question, endpoint)
        try:
            if isinstance(answer, Judgement):
                keep(question, answer)
        finally:
            done.put((question, answer))

    while deadlines or (waiting and len(failures) < _FAILURES_IN_A_ROW):
        if waiting and (refusal := tracker.refusal()):
            yield waiting.popleft(), refusal
            continue
        # After a failure, the calls under way say whether it is worth starting more.
        if waiting and len(deadlines) < (1 if failures else AT_ONCE):
            deadlines[question := waiting.popleft()] = time.monotonic() + endpoint.timeout_s
            # A daemon, as a call that hangs must not keep the process from ending.
            threading.Thread(target=work, args=(question,), daemon=True).start()
            continue
        oldest, deadline = next(iter(deadlines.items()))
        try:
            question, answer = done.get(timeout=max(0, deadline - time.monotonic()))
        except queue.Empty:
            question, answer = oldest, _too_slow(endpoint)
        if deadlines.pop(question, None) is not None:
            failures = [*failures, answer] if isinstance(answer, _Unanswered) else []
            yield question, answer
    for question in waiting:
        yield question, failures[-1]


def _one(call: Ask, question: Question, endpoint: JudgeEndpoint) -> Answer:
    try:
        return replies.read(call(question.messages(), form_for(question.scale)), question)
    except NoJudgement as refusal:
        return refusal
    except Exception as error:
        from crewtrace.redaction import redact  # slow to import, and most checks have no judge

        problem = one_line(redact(f"{type(error).__name__}: {error}"), 200).rstrip(".")
        failed = f"the judge {one_line(endpoint.model)} did not answer ({problem})"
        is_too_long = "ContextLength" in type(error).__name__
        if is_too_long or getattr(error, "status_code", None) in _ABOUT_THE_REQUEST:
            return NoJudgement(f"{failed}. Judge less with `task`, or name another model")
        if not endpoint.may_have_keys:
            return _Unanswered(
                f"{failed}. See that its server is running. If it needs your API key, set "
                f"{URL_VARIABLE} to its address"
            )
        return _Unanswered(f"{failed}. See to its name, address and API key, and check again")


def _too_slow(endpoint: JudgeEndpoint) -> NoJudgement:
    return _Unanswered(
        f"the judge {one_line(endpoint.model)} did not answer in {seconds(endpoint.timeout_s)}. "
        "Check again, or raise `timeout` under `judge`"
    )


def _say(note: str) -> None:
    print(note, file=sys.stderr)
