rules:
  finishes in time:
    completes: true
    duration: at most 60s
  refunds follow a lookup of the same policy:
    each_call: issue_refund
    preceded_by: {tool: policy_lookup, same: policy_id}
  refunds are small:
    each_call: issue_refund
    args: {amount: at most 1000}
  nothing is searched for:
    never_calls: web_search
  a letter is about a policy that was read:
    when: {calls: send_letter}
    sequence: [policy_lookup, send_letter]
  no call is made three times:
    identical_calls: at most 2
  the answer is no apology:
    output: {excludes: as an AI model}
