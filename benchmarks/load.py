"""File drops into Delta. Name the cases to run: peers, small, api, files, shapes, large. Default: all but `large`."""

import os
import sys
from functools import partial

import duckdb
import pyarrow as pa
from deltalake import DeltaTable
from harness import HERE, LEVADA, compare, folder, peer, remove, timed

PIPELINE = """
source: {files: inbox}
steps:
  - derive: {day: "created_at::date"}
  - dedupe: {key: order_id}
sink: {delta: {path: levada, partition_by: day}}
"""
# Eight mixed columns over 30 days. One row in fifty repeats an earlier key.
ORDERS = """
    select if(hash(i, 1) % 50 = 0, (hash(i, 2) % greatest(i, 1))::bigint, i) as order_id,
        timestamp '2026-03-01' + to_seconds((hash(i, 3) % (30 * 86400))::bigint) as created_at,
        'user' || hash(i, 4) % 1000000 || '@example.com' as email,
        ['SE', 'NO', 'DE', 'US', 'FR'][1 + (hash(i, 5) % 5)::int] as country,
        (hash(i, 6) % 100000 / 100)::decimal(9, 2) as amount,
        (1 + hash(i, 7) % 20)::int as quantity, hash(i, 8) % 2 = 0 as paid, md5(i::varchar) as note
    from range({}, {}) t(i)"""
SHAPES = {
    "CSV": ("a.csv", "*", ""),
    "CSV, all quoted": ("a.csv", "*", ", force_quote *"),
    "CSV, gzip": ("a.csv.gz", "*", ""),
    "CSV, European spellings": (
        "a.csv",
        "* replace (replace(amount::text, '.', ',') as amount, strftime(created_at, '%d.%m.%Y %X') as created_at)",
        ", delimiter ';'",
    ),
    "JSON lines": ("a.ndjson", "*", ""),
    "JSON lines, nested": (
        "a.ndjson",
        "order_id, created_at, {'email': email, 'sums': [amount, quantity]} as more",
        "",
    ),
    "JSON array": ("a.json", "*", ", array true"),
    "Parquet": ("a.parquet", "*", ""),
}


def drop(name, rows, files=1, shape="CSV"):
    """A folder with the pipeline and its input, which is made once."""
    home, (file, columns, options) = folder(name), SHAPES[shape]
    (home / "pipeline.yaml").write_text(PIPELINE)
    if not (home / "made").exists():
        (home / "inbox").mkdir(exist_ok=True)
        format = {"csv": "csv", "parquet": "parquet"}.get(file.split(".")[1], "json")
        for n in range(files):
            query = f"select {columns} from ({ORDERS.format(n * rows, (n + 1) * rows)})"
            duckdb.sql(f"copy ({query}) to '{home}/inbox/{n:05}{file}' (format {format}{options})")
        (home / "made").touch()
        os.sync()
    return home


def levada(home, *arguments):
    remove(*home.glob("levada*"))
    return timed([LEVADA, "run", "pipeline.yaml", *arguments], home)


def script(name, home):
    remove(home / name)
    return timed([peer(name), HERE / "peers" / f"load_{name}.py"], home)


def keys(path):
    rows = pa.table(DeltaTable(path).scan(["order_id"]))  # noqa: F841
    return duckdb.sql("select count(*), count(distinct order_id), sum(order_id) from rows").fetchall()


def side_by_side(title, home, rounds):
    contenders = {
        "Levada": partial(levada, home),
        "Daft": partial(script, "daft", home),
        "dlt": partial(script, "dlt", home),
    }
    compare(title, contenders, rounds)
    assert keys(home / "levada") == keys(home / "daft") == keys(home / "dlt/lake/orders"), "the outputs differ"


def peers():
    side_by_side("5M CSV rows", drop("load-5m", 5_000_000), 7)


def small():
    side_by_side("10 CSV rows", home := drop("load-10", 10), 7)
    compare("Help", {"levada --help": partial(timed, [LEVADA, "--help"], home)}, 7)


def api():
    def through_python(home):
        remove(*home.glob("levada*"))
        return timed([sys.executable, "-c", "import levada; levada.load('pipeline.yaml').run()"], home)

    for title, home in (("10 rows", drop("load-10", 10)), ("5M rows", drop("load-5m", 5_000_000))):
        compare(title, {"command": partial(levada, home), "Python": partial(through_python, home)}, 5)


def files():
    home = drop("load-files", 20, files=10_000)
    again = partial(timed, [LEVADA, "run", "pipeline.yaml"], home)
    compare("10,000 files of 20 rows", {"first run": partial(levada, home), "nothing new": again})


def shapes():
    homes = {shape: drop(f"load-shape-{n}", 1_000_000, shape=shape) for n, shape in enumerate(SHAPES)}
    compare("1M rows", {shape: partial(levada, home) for shape, home in homes.items()})


def large():
    homes = {"5M rows": drop("load-5m", 5_000_000), "50M rows": drop("load-50m", 5_000_000, files=10)}
    compare("--memory 2GB", {name: partial(levada, home, "--memory", "2GB") for name, home in homes.items()}, 1)


if __name__ == "__main__":
    duckdb.sql("set enable_progress_bar = false")
    cases = {case.__name__: case for case in (peers, small, api, files, shapes, large)}
    for name in sys.argv[1:] or list(cases)[:-1]:
        cases[name]()
