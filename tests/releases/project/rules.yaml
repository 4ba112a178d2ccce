rules:
  the policy is looked up: {calls: policy_lookup}
  cheap: {cost: at most $0.01}
  tokens hold: {tokens: within 20% of baseline}
