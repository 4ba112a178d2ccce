"""Makes CrewAI's checkpoints certain."""

import pytest
from crewai.events import crewai_event_bus

_TRIGGERS = ("task_completed", "method_execution_finished", "lite_agent_execution_started")


@pytest.fixture
def sure_checkpoints(monkeypatch):
    """CrewAI writes one on another thread, and loses it if the run emits an event meanwhile."""
    bus = type(crewai_event_bus)
    emit = bus.emit

    def waiting(self, source, event):
        handled = emit(self, source, event)
        if handled and event.type in _TRIGGERS:
            handled.result(timeout=60)
        return handled

    monkeypatch.setattr(bus, "emit", waiting)
    # It also keeps what it has resumed or restored, and would put that in the next checkpoint.
    crewai_event_bus.reset_runtime_state()
    yield
    crewai_event_bus.reset_runtime_state()
