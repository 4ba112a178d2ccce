target: desk:desk
cases:
  recent order:
    inputs: {message: "Can I send order A-17 back?"}
    expect:
      calls: {tool: order_status, args: {order: A-17}}
      output: {contains: can be returned}
  old order:
    inputs: {message: "Can I send order B-42 back?"}
    expect:
      output: {contains: can no longer be returned}
      cost: at most $0.01
