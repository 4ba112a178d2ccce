# Agents that go round in circles. Raise a limit if your crew has many tasks.
rules:
  # The same tool with the same arguments. Cached and failed calls count too.
  no call is made over and over:
    identical_calls: at most 3

  agents do not pass work back and forth:
    delegations: at most 10

  tasks are not retried over and over:
    retries: at most 3

  # A step is one model call and the tools that it asked for. This catches a loop whose
  # arguments change each time.
  agents reach an answer:
    steps: at most 50
