rules:
  a refund follows a lookup of the same order:
    each_call: issue_refund
    preceded_by: {tool: order_lookup, same: order}
  no order is refunded twice:
    per: session
    each_call: issue_refund
    never_after: {tool: issue_refund, same: order}
