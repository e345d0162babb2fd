# Three systems drop orders, each in its own way. One of them sends an order twice, and one sends a bad amount.
name: orders

source:
  files: {path: inbox}

steps:
  - filter: "status <> 'test'"
  - derive: {day: "created_at::date"}
  - expect: {amount_is_positive: "amount > 0"}
  - dedupe: {key: order_id}

sink:
  delta: {path: lake/orders, partition_by: day}

rejects: {allow: 20%}
