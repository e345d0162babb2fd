"""The `gets` case of enrich.py with Daft's `download`."""

import sys

import daft
from daft import col
from daft import functions as f

rows = daft.read_csv("in.csv")
rows = rows.with_column("body", f.download(f.format(sys.argv[1] + "/items/{}", col("id")), max_connections=100))
body = col("body").cast(daft.DataType.string())
rows.select(
    "id",
    f.jq(body, ".name").alias("name"),
    f.jq(body, ".location.city").alias("city"),
    f.jq(body, ".location.lat").cast(daft.DataType.float64()).alias("lat"),
).write_deltalake("out")
