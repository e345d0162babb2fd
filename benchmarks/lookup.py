"""A million lookups in PostgreSQL: Levada against a query per row. It starts a server of its own.

python benchmarks/lookup.py [number] [text]
"""

import json
import subprocess
import sys
from pathlib import Path

import duckdb
from harness import LEVADA, Timing, folder, remove, timed

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from services import Postgres

ROWS, STORED = 1_000_000, 2_000_000
SAMPLE = 250_000  # of a query per row, whose time is in proportion to the rows
KEYS = {"number": "id", "text": "domain"}

TABLE = f"""
    create table companies as
    select n::bigint id, 'site-' || md5(n::text) || '.com' as domain, 'Company ' || n as name,
           (n % 99991 * 1.37)::numeric(12,2) revenue, date '1990-01-01' + n % 12000 founded
    from generate_series(1, {STORED}) n;
    alter table companies add primary key (id), add unique (domain)"""
# Distinct keys in a scattered order. One in eleven has no match.
INPUT = f"""
    select i as line, i * 1000003 % {STORED + STORED // 10} + 1 as id, 'site-' || md5(id::text) || '.com' as domain
    from range({ROWS}) t(i)"""
# The best case for it: one connection over loopback, a prepared statement, binary results.
PER_ROW = """
import sys, time, psycopg, pyarrow as pa, pyarrow.parquet as pq
from deltalake import write_deltalake
url, key, count = sys.argv[1:]
rows = pq.read_table("input.parquet")[: int(count)]
with psycopg.connect(url, autocommit=True) as connection:
    cursor, began = connection.cursor(binary=True), time.perf_counter()
    query = f"select name, revenue, founded from companies where {key} = %s"
    found = [cursor.execute(query, [value], prepare=True).fetchone() or (None,) * 3 for value in rows[key].to_pylist()]
    open("loop", "w").write(str(time.perf_counter() - began))
for name, values in zip(("name", "revenue", "founded"), zip(*found)):
    rows = rows.append_column(name, pa.array(values))
write_deltalake("per_row", rows)
"""
# In a process of its own, or its memory would count towards that of the next case.
CHECK = f"""
import duckdb, pyarrow as pa
from deltalake import DeltaTable
ours, theirs = (pa.table(DeltaTable(name).scan()) for name in ("out", "per_row"))
columns = "line, name, revenue, founded"
same = duckdb.sql("select " + columns + " from ours intersect select " + columns + " from theirs")
assert (len(ours), len(same)) == ({ROWS}, {SAMPLE}), "the outputs differ"
"""


def measure(server, case, work):
    key = KEYS[case]
    lookup = {"resource": "crm", "table": "companies", "match": key, "columns": ["name", "revenue", "founded"]}
    pipeline = {
        "resources": {"crm": {"postgres": server.url}},
        "source": {"files": "input.parquet"},
        "steps": [{"lookup": lookup}],
        "sink": {"delta": {"path": "out"}},
    }
    (work / "pipeline.yaml").write_text(json.dumps(pipeline))
    runs = []
    for _ in range(3):
        remove(work / "out", work / "per_row", work / ".levada")
        runs.append(timed([LEVADA, "run", "pipeline.yaml"], work))
    ours = sorted(runs)[1]
    sampled = timed([sys.executable, "-c", PER_ROW, server.url, key, SAMPLE], work)
    theirs = Timing(sampled.seconds + float((work / "loop").read_text()) * (ROWS / SAMPLE - 1), sampled.megabytes)

    subprocess.run([sys.executable, "-c", CHECK], cwd=work, check=True)
    print(f"\n{ROWS:,} lookups by {case} among {STORED:,} rows")
    print(f"  {'levada (median of 3)':<40}{ours}")
    print(
        f"  {f'query per row (scaled from {SAMPLE:,})':<40}{theirs}  {theirs.seconds / ours.seconds:5.1f}x", flush=True
    )


if __name__ == "__main__":
    work = folder("lookup")
    duckdb.sql(INPUT).write_parquet(str(work / "input.parquet"))
    with Postgres(shared_buffers="1GB") as server:
        server.sql(TABLE)
        server.sql("vacuum analyze companies")
        for case in sys.argv[1:] or KEYS:
            measure(server, case, work)
