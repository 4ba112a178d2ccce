"""Keeps notifications on disk until a webhook has taken them."""

from __future__ import annotations

import json
import re
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from pydantic import BaseModel, Field

from crewtrace.errors import CrewtraceError
from crewtrace.report.notifications import slack_message
from crewtrace.server.background import POLL_S, BackgroundTask
from crewtrace.server.endpoint import Refused, Unavailable, post
from crewtrace.server.log import RecurringProblem, say
from crewtrace.store.location import Location
from crewtrace.store.state_file import State, StateFile
from crewtrace.triage.alerts import Alerts

_ABOUT_THE_MESSAGE = (400, 413, 422)  # after any other answer, the webhook may yet be mended
_KEPT_NS = 86_400 * 10**9
_LONGEST_WAIT_S = 600


class Notification(BaseModel):
    text: str  # with no content
    path: str  # of the page to open
    group: str = ""  # whose example goes with it, if content is asked for
    made_ns: int = Field(default_factory=time.time_ns)


class _Saved(State):
    """One file holds both, so that no crash can leave a change noted and never sent."""

    alerts: Alerts = Alerts()
    outbox: list[Notification] = Field(default_factory=list)


class Notifier(BackgroundTask):
    def __init__(self, url: str, location: Location, link_base: str) -> None:
        super().__init__(
            RecurringProblem("notifications wait for the webhook", "The webhook answers again.")
        )
        self._url = checked_url(url, "--notify", "https://hooks.slack.com/services/...")
        self._file = StateFile(location, "alerts", _Saved)
        self._saved = self._file.read()
        self._lock = threading.Lock()
        self._unsaved = RecurringProblem(
            "a restart may repeat notifications", "Notifications are being noted again."
        )
        self._link_base = link_base
        self.content: Mapping[str, str] = {}  # by group. It is never written down

    @property
    def alerts(self) -> Alerts:
        return self._saved.alerts

    def introduction(self) -> list[str]:
        return [f"Notifying  {urlsplit(self._url).hostname}"]  # the rest of a webhook is a secret

    def add(self, alerts: Alerts, notifications: Iterable[Notification]) -> None:
        with self._lock:
            self._save(_Saved(alerts=alerts, outbox=[*self._saved.outbox, *notifications]))

    def step(self) -> float:
        if not self._saved.outbox:
            return POLL_S
        oldest = self._saved.outbox[0]
        if time.time_ns() - oldest.made_ns > _KEPT_NS:
            say(f"warning: a notification was not taken in a day, and is dropped: {oldest.text}")
        else:
            self._send(oldest)
        with self._lock:
            self._save(_Saved(alerts=self.alerts, outbox=self._saved.outbox[1:]))
        return POLL_S

    def retry_after(self, error: Exception, backoff_s: float) -> float:
        asked_s = error.wait_s if isinstance(error, Unavailable) else 0
        return max(backoff_s, min(asked_s, _LONGEST_WAIT_S))

    def _send(self, notification: Notification) -> None:
        content = self.content.get(notification.group, "")
        message = slack_message(notification.text, content, self._link_base + notification.path)
        try:
            post(self._url, json.dumps(message).encode(), {"content-type": "application/json"})
        except Refused as refusal:
            if refusal.status not in _ABOUT_THE_MESSAGE:
                raise
            say(f"warning: the webhook refused a notification, which is dropped: {refusal}")

    def _save(self, saved: _Saved) -> None:
        """Go on from this state, even with a full disk: that is when messages matter most."""
        is_changed, self._saved = saved != self._saved, saved
        if is_changed:
            try:
                self._file.write(saved)
            except OSError as error:
                self._unsaved.began(error)
            else:
                self._unsaved.ended()


def checked_url(url: str, flag: str, example: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url := url.strip())
        if parts.username or parts.password:
            raise CrewtraceError(f"{flag} takes no user name or password in its URL")
        is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if is_web and re.fullmatch("[!-~]+", url):
            return url
    raise CrewtraceError(f"{flag} needs a URL such as {example}")
