"""Asks judges without holding the store open.

Folds wait while the store is open, and a model may take minutes. So a first pass over the rules
only collects the questions that have no answer yet. They are asked with the store closed, and the
next pass finds the answers.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from crewtrace.errors import CrewtraceError
from crewtrace.judges import batch
from crewtrace.judges.batch import Answer, Connect
from crewtrace.judges.cache import Cache
from crewtrace.judges.endpoint import NO_MODEL, JudgeEndpoint, endpoint, model_named
from crewtrace.model.score import Score
from crewtrace.rules.judge_question import Judge, Judgement, JudgeRequest, NoJudgement, Question
from crewtrace.store import judge_answers, runs, scores
from crewtrace.store.database import reading
from crewtrace.store.location import locate
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.text import printable

T = TypeVar("T")
Mode = Literal["record", "replay", "reuse"]

# For a judge under `when`, one under its rule, and a `score` that reads either. Runs may never
# stop arriving, so there is a limit.
_ROUNDS = 4
_NOT_YET = "the judge has not been asked about this run yet. Run `crewtrace check` again"
_NOT_RECORDED = (
    "no answer of the judge is recorded for this output, rubric and model, and a replay never "
    "asks. Record again with --record"
)

_recording: ContextVar[tuple[Cache, Mode] | None] = ContextVar("judge_recording", default=None)


@contextmanager
def answers_in(folder: str | Path, mode: Mode = "record") -> Iterator[None]:
    """Use the judges' answers in this folder. Only recording adds any, and a replay never asks."""
    token = _recording.set((Cache(Path(folder), is_final=mode == "replay"), mode))
    try:
        yield
    finally:
        _recording.reset(token)


def with_judges(
    store: str | Path | None, connect: Connect, evaluate: Callable[[Store, Judge], T]
) -> T:
    """Return what `evaluate` gives once its judges have answered. It may be called again."""
    session = JudgeSession(store, connect)
    for round_ in range(1, _ROUNDS + 1):
        with reading(store) as db:
            result = evaluate(db, session)
            session.tie_answers_to_runs(db)
            unsaved = scores.changed(db, session.given)
        is_stale = session.are_scores_read and unsaved != session.unsaved
        if round_ == _ROUNDS or not (session.pending or is_stale):
            break
        session.next_round(unsaved)
    if unsaved:
        try:
            scores.save(store, unsaved)
        except CrewtraceError as error:
            _warn(f"the judge's scores are not in the `scores` view yet: {error}")
    return result


class JudgeSession:
    def __init__(self, store: str | Path | None, connect: Connect) -> None:
        self._store, self._connect = store, connect
        self._recording: Cache | None
        self._recording, mode = _recording.get() or (None, None)
        self._is_replay, self._is_recording = mode == "replay", mode == "record"
        self._answers: dict[tuple[str, str], Answer] = {}
        self._triggers: dict[Hashable, str] = {}  # as they were when the rule first had to wait
        self._is_cache_failing = False
        self._runs: dict[tuple[str, str], set[str]] = defaultdict(set)  # that need each answer
        self._asked_about: set[str] = set()
        self.pending: dict[JudgeEndpoint, dict[str, Question]] = defaultdict(dict)
        self.given: list[Score] = []  # in this pass
        self.unsaved: list[Score] = []  # from the pass before, where the store has other values
        self.are_scores_read = False

    def model(self, in_rule: str | None) -> str | None:
        return model_named(in_rule)

    def keep(self, scores: Iterable[Score]) -> None:
        self.given += scores

    def unsaved_scores(self) -> Sequence[Score]:
        self.are_scores_read = True
        return self.unsaved

    def answer(self, question: Question, request: JudgeRequest) -> tuple[str, Judgement]:
        model = model_named(request.model)
        if not model and self._recording and self._is_replay:
            model = self._recording.only_model(question)
        if not model:
            raise NoJudgement(_NOT_RECORDED if self._is_replay else NO_MODEL)
        self._runs[question.digest, model].add(request.run_id)
        answer = self._answers.get((question.digest, model)) or self._cached(question, model)
        if isinstance(answer, Judgement):
            return model, answer
        if answer or self._is_replay:
            raise NoJudgement(str(answer or _NOT_RECORDED))
        where = endpoint(model, request.base_url, request.timeout_s)
        # A rule's judge waits for the one under its `when`, which may rule the run out.
        if self._triggers.setdefault(request.rule, request.trigger) == request.trigger:
            self.pending[where][question.digest] = question
        raise NoJudgement(_NOT_YET)

    def tie_answers_to_runs(self, db: Store) -> None:
        """Note in the store's cache which runs use each answer, so that it goes when they do."""

        def stored(run_ids: set[str]) -> set[str]:
            return set(runs.ids(db, Selection().among(run_ids)))

        cache = self._stores_cache()
        for (digest, model), run_ids in self._runs.items():
            cache.add_runs(digest, model, run_ids)
        if self._asked_about and stored(self._asked_about) != self._asked_about:
            with suppress(OSError):  # a run was erased while the judge was being asked
                judge_answers.remove(locate(self._store), stored, lambda *_: False)

    def next_round(self, unsaved: list[Score]) -> None:
        for where, questions in self.pending.items():
            model = where.model
            if new := [
                q for digest, q in questions.items() if (digest, model) not in self._answers
            ]:
                self._asked_about.update(*(self._runs[each.digest, model] for each in new))
                answers = batch.ask(self._connect, where, new, partial(self._keep, model))
                self._answers |= {(digest, model): each for digest, each in answers.items()}
        self.pending.clear()
        self._triggers.clear()
        self._runs.clear()
        self.given, self.unsaved = [], unsaved

    def _cached(self, question: Question, model: str) -> Judgement | None:
        recorded = self._recording.get(question, model) if self._recording else None
        if recorded or self._is_replay:
            return recorded
        stored = self._stores_cache().get(question, model)
        if stored and self._is_recording:
            self._keep(model, question, stored)
        return stored

    def _keep(self, model: str, question: Question, judgement: Judgement) -> None:
        about = set(self._runs.get((question.digest, model), ()))
        recording = self._recording if self._is_recording else None
        for cache in filter(None, (recording, self._stores_cache())):
            try:
                cache.put(question, model, judgement, () if cache is self._recording else about)
            except OSError as error:
                if not self._is_cache_failing:
                    self._is_cache_failing = True
                    _warn(f"cannot keep the judge's answers in {cache.folder}: {error}")

    def _stores_cache(self) -> Cache:
        return Cache(locate(self._store).judge_cache)


def _warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)
