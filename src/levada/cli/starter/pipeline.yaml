# Run it:         levada run pipeline.yaml
# See the table:  levada query pipeline.yaml "select * from output"
name: orders

source:
  files:
    path: inbox          # drop CSV, JSON, Parquet, ORC, Avro or Excel files here
    archive: archive     # they move here once their rows are committed

steps:
  - filter: "status <> 'test'"
  - derive: {day: "created_at::date"}
  - expect: {amount_is_positive: "amount > 0"}
  - dedupe: {key: order_id}

sink:
  delta: {path: lake/orders, partition_by: day}
