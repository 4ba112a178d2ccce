target: desk:Desk
cases:
  first: {inputs: {policy: P-1}, expect: {calls: policy_lookup, output: {contains: 30 days}}}
