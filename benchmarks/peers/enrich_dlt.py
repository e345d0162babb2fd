"""The `gets` case of enrich.py with dlt's async transformer."""

import csv
import os
import sys
from pathlib import Path

import aiohttp
import dlt

os.environ["EXTRACT__MAX_PARALLEL_ITEMS"] = "100"
sessions = []


@dlt.resource
def ids():
    yield from csv.DictReader(Path("in.csv").read_text().splitlines())


@dlt.transformer
async def items(row):
    if not sessions:
        sessions.append(aiohttp.ClientSession())
    async with sessions[0].get(f"{sys.argv[1]}/items/{row['id']}") as response:
        item = await response.json()
    return {
        "id": int(row["id"]),
        "name": item["name"],
        "city": item["location"]["city"],
        "lat": item["location"]["lat"],
    }


lake = dlt.destinations.filesystem(str(Path("out").absolute()))
pipeline = dlt.pipeline("enrich", destination=lake, dataset_name="lake", pipelines_dir="out/work")
pipeline.run(ids | items, table_format="delta")
