"""Traces the shape of a run: crews, Flows, tasks, agents, steps, guardrails and memory.

Methods are wrapped rather than events heard: CrewAI emits no end event on Ctrl-C or
cancellation and none for a skipped task, and a wrapper's span cannot be left open.
"""
