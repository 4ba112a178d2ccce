# Ceilings for one run, wide enough to catch only a runaway. `crewtrace runs` shows what
# yours spend: lower each limit to about twice that.
rules:
  a run stays within its token budget:
    tokens: at most 200k

  a run stays within its time budget:
    duration: at most 10m

  a run stays within its budget of calls:
    llm_calls: at most 60
    tool_calls: at most 100

  # A warning, because a local or new model has no price until CREWTRACE_PRICES gives it one.
  a run stays within its cost budget:
    cost: at most $2
    severity: warn
