"""Tool calls: one span for each call, with its true outcome and number of executions.

`native`, `react` and `by_model` open a `ToolCall` for each call that a model asks for, and
`bodies` for each that the user's code makes. `bodies`, `evidence` and `quiet_failures` tell it
what happened.
"""
