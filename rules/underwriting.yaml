# Rules for an insurance underwriting crew. `crewtrace demo` runs such a crew against them.
rules:
  policy lookup always runs:
    calls: policy_lookup

  tokens within 20% of baseline:
    tokens: within 20% of baseline

  no agent loops:
    identical_calls: at most 2

  premiums follow a risk score of the same policy:
    each_call: premium_quote
    preceded_by: {tool: risk_score, same: policy_id}

  finishes in budget:
    completes: true
    duration: at most 3m
    tokens: at most 60k
