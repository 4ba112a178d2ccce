# No worse than the last good version. A saving never fails. These need a baseline:
#   crewtrace baseline save -o baseline.json     after a good run; commit the file
#   crewtrace check --baseline baseline.json     after a change
rules:
  tokens do not grow:
    tokens: at most 20% above baseline

  runs complete as often as before:
    completes: true
    holds: as often as baseline

  tools work as often as before:
    tool_errors: 0
    holds: as often as baseline

  # Warnings, because small counts swing widely from one run of the same crew to the next.
  model calls do not grow:
    llm_calls: at most 30% above baseline
    severity: warn

  tool calls do not grow:
    tool_calls: at most 30% above baseline
    severity: warn

  # A warning, because time depends on the provider's load and on the machine.
  runs do not get slower:
    duration: at most 50% above baseline
    severity: warn
