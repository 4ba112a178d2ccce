"""Traces tool calls: one span for each, with its true outcome and number of executions.

`native`, `react` and `available_functions` open a `LiveToolCall` for each call that a model asks
for, and `bodies` for each that the user's code makes. `bodies` and `outcomes` tell it what
happened.
"""
