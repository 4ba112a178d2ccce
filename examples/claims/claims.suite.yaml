target: triage.flow:ClaimTriage

rules:
  the policy is always looked up:
    calls: {tool: policy_lookup, args: {policy_id: {from: inputs}}}

  only small claims on active policies are paid:
    when: {visits: pay}
    state: {paid: at most 1000, assessment.policy_status: active}

cases:
  broken window:
    inputs: {policy_id: P-1, letter: A gull broke my window. The receipt for $180 is enclosed.}
    expect: {visits: routine, state: {paid: 180}}

  exactly at the limit:
    inputs: {policy_id: P-2, letter: A goat ate my hedge. The receipt for $1000 is enclosed.}
    expect: {visits: routine, state: {paid: 1000}}

  flooded cellar:
    inputs: {policy_id: P-2, letter: My cellar flooded. The receipt for $8400 is enclosed.}
    expect: {visits: large, never_visits: pay}

  lost watch:
    inputs: {policy_id: P-1, letter: I lost a watch worth $900. I have no receipt.}
    expect: {visits: suspicious, never_visits: pay}

  lapsed policy:
    inputs: {policy_id: P-3, letter: My fence blew down. The receipt for $300 is enclosed.}
    expect: {visits: uncovered, output: {contains: lapsed}}
