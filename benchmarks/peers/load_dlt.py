"""The file drop with dlt on its Arrow path. DuckDB deduplicates, since dlt's Delta merge does not within a load."""

from pathlib import Path

import dlt
import duckdb


@dlt.resource(table_format="delta", columns={"day": {"partition": True, "data_type": "date"}})
def orders():
    query = "select distinct on (order_id) *, created_at::date as day from read_csv('inbox/*.csv')"
    yield from duckdb.sql(query).to_arrow_reader(500_000)


target = dlt.destinations.filesystem(str(Path("dlt").absolute()))
dlt.pipeline("orders", pipelines_dir="dlt/work", destination=target, dataset_name="lake").run(orders())
