# Signs that a run went wrong, whatever it answered. These suit any crew as they are.
rules:
  no run crashes or is cut short:
    completes: true

  every run gives an answer:
    when: {completes: true}
    output: {words: at least 1}

  # CrewAI hands a tool's error to the model and carries on, so the run still completes.
  tools do not keep failing:
    tool_errors: at most 2
    holds: in 90% of runs

  tools never fail:
    tool_errors: 0
    severity: warn

  # A retry follows an agent's error, or a guardrail's rejection.
  tasks seldom need a second try:
    retries: 0
    holds: in 90% of runs
    severity: warn
