rules:
  policy lookup always runs:
    calls: policy_lookup
  no tool fails:
    tool_errors: 0
  tokens stay in budget:
    tokens: at most 20k
