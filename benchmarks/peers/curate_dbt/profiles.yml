curate:
  target: local
  outputs:
    local: {type: duckdb, path: dbt.duckdb}
