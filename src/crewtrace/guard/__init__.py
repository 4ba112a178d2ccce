"""The rules, applied while a crew runs: tool calls are blocked, and runs over budget stopped."""
