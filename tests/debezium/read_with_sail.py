"""Reads a Delta table with Sail, in Sail's own environment, and stores the rows as Parquet."""

import sys

import pyarrow.parquet as pq
from pysail.spark import SparkConnectServer
from pyspark.sql import SparkSession

table, out = sys.argv[1:]
server = SparkConnectServer("127.0.0.1", 0)
server.start()
spark = SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}").getOrCreate()
spark.conf.set("spark.sql.session.timeZone", "UTC")
pq.write_table(spark.read.format("delta").load(table).toArrow(), out)
spark.stop()
server.stop()
