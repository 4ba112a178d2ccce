"""Holds the rules in force, and reloads them when their files change and are valid."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from crewtrace.errors import CrewtraceError
from crewtrace.evaluation import run_verdicts
from crewtrace.rules import loader
from crewtrace.rules.rule import Rule
from crewtrace.server.activity import Activity
from crewtrace.server.log import say
from crewtrace.store.database import reading
from crewtrace.text import count, one_line

_WATCHED = (".yaml", ".yml", ".py", ".json")  # rules, and the code and schemas that they name


class RuleFiles:
    def __init__(
        self, paths: Sequence[str], store: str | None, activity: Activity, has_window: bool = False
    ) -> None:
        """Load the rules. Raises CrewtraceError if they are invalid."""
        self._paths = [loader.as_path(path) for path in paths]
        self._store = store
        self._has_window = has_window
        self._activity = activity
        self._loaded = self._last_seen = self._stamp()
        self._take_up(self._load())

    def summary(self) -> list[str]:
        lines = [f"{count(len(self.rules), 'rule')} from {', '.join(map(str, self._paths))}"]
        limited = defaultdict(list)
        for rule in self.rules:
            if not self._has_window and (limitation := run_verdicts.limitation(rule)):
                limited[limitation].append(f"        {one_line(rule.name, 70)}")
        for limitation, names in limited.items():
            lines += [f"note: each of these {limitation}", *names]
        if limited:
            lines.append("To judge those rules whole, use --window, or `crewtrace check`.")
        return lines

    def reload_if_changed(self) -> None:
        stamp = self._stamp()
        is_settled, self._last_seen = stamp == self._last_seen, stamp  # not in mid-save
        if stamp == self._loaded or not is_settled:
            return
        self._loaded = stamp
        try:
            self._take_up(self._load())
        except CrewtraceError as error:
            self._activity.reload_failed()
            self._activity.rejected_edit = str(error)
            say(f"warning: the rules have changed but are invalid, so the old ones stay.\n{error}")
        else:
            say("Reloaded " + "\n".join(self.summary()))

    def _take_up(self, rules: list[Rule]) -> None:
        self.rules = rules
        self._activity.rules = run_verdicts.severities(rules)
        self._activity.rules_in_force, self._activity.rejected_edit = rules, None

    def _load(self) -> list[Rule]:
        rules = loader.load(self._paths)
        with ExitStack() as stack:
            try:
                db = stack.enter_context(reading(self._store))
            except CrewtraceError:
                return rules  # no fault of theirs
            run_verdicts.try_out(db, rules)
        return rules

    def _stamp(self) -> dict[Path, tuple[int, int, int]]:
        stamp = {}
        for path in self._paths:
            with suppress(OSError):
                within = (file for file in path.rglob("*") if file.suffix.lower() in _WATCHED)
                for file in within if path.is_dir() else [path]:
                    with suppress(OSError):  # an editor's lock is a link to nothing
                        status = file.stat()
                        stamp[file] = (status.st_ino, status.st_mtime_ns, status.st_size)
        return stamp
