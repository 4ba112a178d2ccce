rules:
  a claim needs a policy lookup:
    when: {calls: open_claim}
    calls: policy_lookup
  few tools fail:
    tool_errors: at most 4
  tokens stay in budget:
    tokens: at most 180k
