"""Debezium events into `scd2`. Name the cases to run: first, further, recent, large. Default: the first two."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

import duckdb
from deltalake import DeltaTable
from harness import HERE, LEVADA, compare, folder, peer, remove, timed

PIPELINE = """
source: {files: inbox}
steps:
  - cdc: {format: debezium}
  - anonymize: {columns: {email: sha256}}
sink: {delta: {path: levada, mode: scd2, key: id}}
"""
# Event i is the i-th of the log. The first `keys` create the rows, and of the rest one in twenty is a delete.
EVENTS = """
    select if(op = 'd', {{id: id}}, null) as before,
        if(op = 'd', null, {{id: id, name: 'Customer ' || id, email: 'user' || id || '@example.com',
            city: ['Berlin', 'Lisbon', 'Oslo', 'Porto'][1 + (hash(i, 3) % 4)::int], points: hash(i, 4) % 50
        }}) as after,
        {{version: '3.0.0.Final', connector: 'postgresql', name: 'shop', ts_ms: 1767225600000 + i * 10,
            snapshot: 'false', db: 'shop', schema: 'public', "table": 'customers', txId: i // 5, lsn: i * 128
        }} as source,
        op, 1767225600500 + i * 10 as ts_ms
    from (
        select i, if(i < {keys}, i, {keys} - 1 - (hash(i, 1) % {among})::bigint) as id,
            case when i < {keys} then 'c' when hash(i, 2) % 20 = 0 then 'd' else 'u' end as op
        from range({start}, {end}) t(i))"""
CHECKSUM = """
    select count(*),
        sum(hash(id, name, email, city, points::bigint, epoch_ms(valid_from), epoch_ms(valid_to), is_current))
    from {}"""
MODELS = {"dbt, one model": "rebuilt", "dbt, incremental": "history"}


def log(name, keys, start, end, among=None):
    """Files of events, which are made once."""
    home = folder(f"curate-log-{name}")
    if not (home / "made").exists():
        for first in range(start, end, 500_000):
            query = EVENTS.format(keys=keys, among=among or keys, start=first, end=min(first + 500_000, end))
            duckdb.sql(f"copy ({query}) to '{home}/{first:09}.ndjson' (format json)")
        (home / "made").touch()
        os.sync()
    return sorted(home.glob("*.ndjson"))


def project(name, files):
    remove(folder(name))
    shutil.copytree(HERE / "peers/curate_dbt", home := folder(name), dirs_exist_ok=True)
    (home / "pipeline.yaml").write_text(PIPELINE)
    (home / "inbox").mkdir()
    deliver(home, files, 1)
    return home


def deliver(home, files, batch):
    for file in files:
        (home / "inbox" / f"{batch}-{file.name}").symlink_to(file)


def levada(home, *arguments):
    return timed([LEVADA, "run", "pipeline.yaml", *arguments], home)


def dbt(home, model, batch=1):
    command = Path(peer("dbt")).with_name("dbt")
    return timed([command, "run", "--select", f"+{model}", "--vars", f"batch: {batch}"], home)


def checksum(home, model=None):
    if model:
        with duckdb.connect(home / "dbt.duckdb", read_only=True) as database:
            return database.sql(CHECKSUM.format(model)).fetchall()
    return duckdb.sql(CHECKSUM.format(f"read_parquet({DeltaTable(home / 'levada').file_uris()})")).fetchall()


def restoring(home, run):
    """A contender that starts from the tables as they are now."""
    saved, outputs = folder(f"{home.name}-saved"), [*home.glob("levada"), *home.glob("dbt.duckdb")]

    def copy(source, target):
        if source.is_dir():  # Levada never changes a file, so links will do
            shutil.copytree(source, target, copy_function=os.link)
        else:
            shutil.copy(source, target)

    remove(saved)
    for path in outputs:
        copy(path, folder(saved.name) / path.name)

    def contender():
        remove(home / "levada")
        (home / "dbt.duckdb").unlink(missing_ok=True)
        for path in outputs:
            copy(saved / path.name, path)
        os.sync()
        return run()

    return contender


def side_by_side(title, more=()):
    """dbt has parsed its project beforehand, as it has in any run but its very first."""
    files, contenders = log("2m", 1_000_000, 0, 2_000_000), {}
    homes = {name: project(f"curate-{model}", files) for name, model in {"Levada": "levada", **MODELS}.items()}
    for name, home in homes.items():
        run = partial(dbt, home, MODELS[name]) if name in MODELS else partial(levada, home)
        if more:
            run()
            deliver(home, more, 2)
        if name in MODELS:
            run = partial(run, batch := 2 if more else 1)
            timed([Path(peer("dbt")).with_name("dbt"), "parse", "--vars", f"batch: {batch}"], home)
        contenders[name] = restoring(home, run)
    compare(title, contenders)
    first, *others = (checksum(home, MODELS.get(name)) for name, home in homes.items())
    assert others == [first] * len(others), f"the outputs differ: {first} {others}"


def first():
    side_by_side("2M events over 1M keys")


def further():
    side_by_side("200,000 further events", log("200k", 1_000_000, 2_000_000, 2_200_000))


def expected(home):
    """The checksum of what the peer's SQL makes of the whole inbox."""
    macros = (HERE / "peers/curate_dbt/macros/scd.sql").read_text().split("{% endmacro %}")
    read, versions = (macro.partition("%}")[2] for macro in macros[:2])
    events = read.replace("{{ files }}", f"{home}/inbox/*")
    return duckdb.sql(CHECKSUM.format(f"({versions.replace('{{ events }}', f'({events})')})")).fetchall()


def recent():
    contenders, homes = {}, []
    for size in (2_000_000, 20_000_000):
        levada(home := project(f"curate-recent-{size}", log(f"new-{size}", size, 0, size)), "--memory", "2GB")
        deliver(home, log(f"recent-{size}", size, size, size + 1000, among=50_000), 2)
        contenders[f"{size:,} rows"] = restoring(home, partial(levada, home))
        homes.append(home)
    compare("1,000 changes to the latest 50,000 keys", contenders, 5)
    assert all(checksum(home) == expected(home) for home in homes), "an output is wrong"


def large():
    home = project("curate-large", log("20m", 10_000_000, 0, 20_000_000))
    compare("20M events over 10M keys", {"--memory 2GB": partial(levada, home, "--memory", "2GB")}, 1)
    assert checksum(home) == expected(home), "the output is wrong"


if __name__ == "__main__":
    duckdb.sql("set enable_progress_bar = false")
    cases = {case.__name__: case for case in (first, further, recent, large)}
    for name in sys.argv[1:] or list(cases)[:2]:
        cases[name]()
