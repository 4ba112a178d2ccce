"""Defines the errors that the user can put right, and those that the guard raises."""


class CrewtraceError(Exception):
    """Bad usage or input. The message says what happened, where, and what to do."""


class _Intervention(Exception):
    def __init__(self, message: str, rule: str) -> None:
        super().__init__(message, rule)
        self.rule = rule

    def __str__(self) -> str:
        return str(self.args[0])


class BudgetExceeded(_Intervention):
    """The error that stops a run which has passed a budget. `rule` is the rule's sentence."""


class ToolBlocked(_Intervention):
    """The error for a blocked tool that the program's own code called. `rule` is its sentence."""
