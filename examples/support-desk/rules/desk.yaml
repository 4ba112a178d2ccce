rules:
  orders are never deleted:
    never_calls: delete_order
  a ticket costs under a cent:
    cost: at most $0.01
  answers arrive whole:
    incomplete_answers: 0
