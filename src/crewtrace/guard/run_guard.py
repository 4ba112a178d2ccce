"""Makes the guard's decisions for one run."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from crewtrace import conventions as names
from crewtrace.conventions import Kind
from crewtrace.errors import BudgetExceeded, ToolBlocked
from crewtrace.evaluation.live.question import Undecided
from crewtrace.evaluation.live.scope import LiveVocabulary
from crewtrace.guard.bans import BanCheck
from crewtrace.guard.budgets import BILLED, Budget
from crewtrace.guard.enforced import EnforcedRule
from crewtrace.guard.guard import Guard
from crewtrace.guard.history import History, HistorySpan, ToolNames
from crewtrace.guard.past import Past, PastUnknown
from crewtrace.guard.view import RuleView
from crewtrace.rules.assertions.comparisons import without_value
from crewtrace.text import one_line, printable
from crewtrace.tracing.faults import described, warn_once
from crewtrace.tracing.hooks import GUARDED_KINDS
from crewtrace.tracing.spans import LiveSpan, unrecorded_kinds

_MOST_UNREAD = 64  # spans that may end before the rules digest them


class _Offence(NamedTuple):
    detail: str
    is_certain: bool = True  # or else the call could not be checked


class RunGuard:
    """Guards one run. Decisions are made one at a time, so each call sees those before it."""

    def __init__(self, guard: Guard, root: LiveSpan) -> None:
        assert root.run
        self._guard, self._root, self._run = guard, root, root.run
        self._vocabulary = LiveVocabulary()
        self._forget()
        self._lock = threading.RLock()
        self._passed: dict[Budget, tuple[EnforcedRule, str]] = {}
        self._has_stopped = False
        self._fault: Exception | None = None  # once something went unheard, nothing is certain

    def began(self, span: LiveSpan, attributes: Mapping[str, Any]) -> None:
        with self._listening():
            self._vocabulary.use("crew" if span.is_root else span.kind, str(span.subject))
            self._vocabulary.use(span.kind, str(span.subject))
            if alias := attributes.get(names.TOOL_ALIAS):
                self._vocabulary.use_alias(str(span.subject), alias)
            self._history.begin(span, alias).set(attributes)
            if definition := attributes.get(names.DEFINITION):
                self._vocabulary.declare(definition)
                self._guard.prepare_for_crew(self._vocabulary, definition)

    def noted(self, span: LiveSpan, attributes: Mapping[str, Any]) -> None:
        with self._listening():
            if entry := self._history.of(span):
                entry.set(attributes)
            if route := attributes.get(names.ROUTE):
                self._vocabulary.use("label", route)

    def ended(self, span: LiveSpan, failed: bool) -> None:
        with self._listening():
            if entry := self._history.of(span):
                self._history.end(entry, failed)
                if entry.kept:
                    entry.row()  # now, or one decision would pay for all of them
                    self._guard.spelling.hear(entry)
                if entry.is_hosted:
                    self._warn_of_hosted(entry)
                if entry.is_billed:
                    self._review(BILLED, span)
            if self._run.ended and not self._run.open_spans:
                self._forget()
            elif len(self._history.ended) - self._digested >= _MOST_UNREAD:
                self._catch_up()

    def _forget(self) -> None:
        self._history = History(self._guard.content_to_keep)
        self._past = Past(self._root, self._vocabulary, self._guard.reads_sessions)
        self._views = {
            e: RuleView(e.rule, self._history, self._past, self._vocabulary)
            for e in self._guard.rules
        }
        self._digested = 0

    def _view(self, enforced: EnforcedRule) -> RuleView:
        view = self._views[enforced]
        view.refresh()
        view.has_every_call = self._run.has_history and "tool" not in self._run.unseen()
        return view

    def _catch_up(self) -> None:
        with self._lock:
            self._digested = len(self._history.ended)
            for enforced in self._guard.rules:
                with suppress(Exception):  # the rule's next decision meets it again, and reports it
                    enforced.catch_up(self._view(enforced))

    def before(self, kind: Kind, span: LiveSpan) -> None:
        if unrecorded_kinds and not self._has_stopped:
            self._stop_if_calls_unseen()
        if self._has_stopped or not self._guard.budgets:
            return
        self._review(kind, span)
        with self._lock:
            for budget, (enforced, excess) in self._passed.items():
                applies = not self._guard.fails_open
                try:
                    applies = enforced.applies(self._view(enforced), budget, self._run.metadata)
                except Exception as error:
                    self._complain(enforced, error)
                if applies and not self._has_stopped:
                    self._stop(enforced.rule.name, excess)
        if self._run.stop and kind == "tool":
            span.set({names.GUARD_ACTION: "blocked", names.GUARD_RULES: (self._run.stop.rule,)})

    def _stop_if_calls_unseen(self) -> None:
        """Stop the run if calls may go unseen.

        A library imported late may turn out to lack a seam.
        """
        if unrecorded_kinds.intersection(GUARDED_KINDS) and not self._guard.fails_open:
            for enforced in self._guard.rules[:1]:
                self._stop(enforced.rule.name, "may make calls that the guard cannot see")

    def _warn_of_hosted(self, call: HistorySpan) -> None:
        for enforced, _bans in self._guard.concerning(call.known_as):
            warn_once(
                f"guard: hosted {call.subject} {enforced.rule.name}",
                f"the guard cannot block {one_line(call.subject)} under "
                f"'{one_line(enforced.rule.name)}', since the model's provider runs it. "
                "`crewtrace check` judges the call. To prevent it, take the tool from the model.",
            )

    def objection(self, span: LiveSpan) -> ToolBlocked | None:
        with self._lock:
            self._past.expire()
            if call := self._history.of(span):
                call.is_undecided = True  # again, if its arguments have turned out otherwise
            offences = dict(self._offences(call.known_as if call else (str(span.subject),), call))
            if call and not (offences and not self._guard.is_dry_run):
                call.is_undecided = False
        if not offences:
            return None
        action = "would block" if self._guard.is_dry_run else "blocked"
        span.set({names.GUARD_ACTION: action, names.GUARD_RULES: tuple(offences)})
        self._guard.report(f"{action} a call of {one_line(str(span.subject))}", list(offences))
        if self._guard.is_dry_run:
            return None
        return ToolBlocked(_for_the_agent(offences), next(iter(offences)))

    def reads_arguments(self, span: LiveSpan) -> bool:
        call = self._history.of(span)
        return call is not None and names.TOOL_ARGUMENTS in call.kept

    def _offences(
        self, tool: ToolNames, call: HistorySpan | None
    ) -> Iterator[tuple[str, _Offence]]:
        for enforced, bans in self._guard.concerning(tool):
            for ban in bans:
                try:
                    if self._fault or call is None:
                        raise self._fault or LookupError("the call's start went unheard")
                    if (detail := self._offence(enforced, ban, call)) is None:
                        continue
                    offence = _Offence(detail)
                except Exception as error:
                    self._complain(enforced, error)
                    if self._guard.fails_open:
                        continue
                    reason = printable(str(error)) if isinstance(error, Undecided) else ""
                    offence = _Offence(reason, is_certain=False)
                yield enforced.rule.name, offence
                break

    def _offence(self, enforced: EnforcedRule, ban: BanCheck, call: HistorySpan) -> str | None:
        view = self._view(enforced)
        try:
            offence = ban.offence(call, view) if view.includes(call) else None
        except Undecided:
            if enforced.applies(view, ban, self._run.metadata):
                raise
            return None
        is_broken = offence is not None and enforced.applies(view, ban, self._run.metadata)
        return offence if is_broken else None

    def _review(self, moment: str, span: LiveSpan) -> None:
        is_first = True
        for enforced, budget in self._guard.budgets:
            # Other runs may have spent it all, and then not even one model call is made.
            may_be_spent = moment == "llm" and self._past.may_exist(enforced.rule.settings.per)
            if (may_be_spent or budget.is_due(moment)) and budget not in self._passed:
                with self._lock:
                    if is_first:
                        is_first = False
                        self._past.expire()
                    if excess := self._excess(enforced, budget, span):
                        self._passed[budget] = enforced, excess

    def _excess(self, enforced: EnforcedRule, budget: Budget, span: LiveSpan) -> str | None:
        try:
            if self._fault:
                raise self._fault
            view, entry = self._view(enforced), self._history.of(span)
            return budget.excess(view, entry is not None and view.includes(entry))
        except PastUnknown as error:
            self._complain(enforced, error)
            return None if self._guard.fails_open else f"could not be checked against it: {error}"
        except Undecided:
            warn_once(
                f"guard: unmetered {enforced.rule.name}",
                f"the guard counts only part of the spending for '{one_line(enforced.rule.name)}': "
                "a call has no token counts or no price. Make the model report "
                "its usage, or give it a price in the file named by CREWTRACE_PRICES.",
            )
            return None
        except Exception as error:
            self._complain(enforced, error)
            return None if self._guard.fails_open else "could not be checked against it"

    def _stop(self, rule: str, excess: str) -> None:
        self._has_stopped = True
        action = "would stop" if self._guard.is_dry_run else "stopped"
        self._root.set({names.GUARD_ACTION: action, names.GUARD_RULES: (rule,)})
        self._guard.report(f"{action} a run that {excess}", [rule])
        if not self._guard.is_dry_run and not self._run.stop:
            message = f'the guard stopped the run under the rule "{rule}": it {excess}'
            self._run.stop = BudgetExceeded(message, rule)

    def _complain(self, enforced: EnforcedRule, error: Exception) -> None:
        # The guard sees values before they are redacted, and a log must not.
        reason = without_value(str(error)) if isinstance(error, Undecided) else described(error)
        then = "lets the crew go on" if self._guard.fails_open else "takes it as broken"
        warn_once(
            f"guard: fault {enforced.rule.name}",
            f"the guard could not apply '{one_line(enforced.rule.name)}' ({reason}), and {then}.",
        )

    @contextmanager
    def _listening(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fault = error


def _for_the_agent(offences: Mapping[str, _Offence]) -> str:
    broken = (
        f'It {"breaks" if is_certain else "could not be checked against"} the rule "{rule}".'
        + (f" {detail}." if detail else "")
        for rule, (detail, is_certain) in offences.items()
    )
    return f"This call was blocked, and the tool did not run. {' '.join(broken)}"
