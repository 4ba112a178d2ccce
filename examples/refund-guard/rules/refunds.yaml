rules:
  a refund follows a lookup of the same policy:
    each_call: issue_refund
    preceded_by: {tool: policy_lookup, same: policy_id}

  a run takes at most 8 steps:
    steps: at most 8

  the customer is told the amount:
    output: {contains: $}
