"""Enrichment over HTTP, with answers stored as they arrive. Cases: gets, slow, large. Default: all."""

import json
import subprocess
import sys
from contextlib import contextmanager
from urllib.request import urlopen

import pyarrow as pa
from deltalake import DeltaTable
from harness import HERE, LEVADA, compare, folder, peer, remove, timed

PIPELINE = """
resources:
  api:
    rest: {base_url: "URL", OPTIONS}
source:
  files: {path: in.csv}
steps:
  - rest: {resource: api, path: "/items/{{ row.id }}", query: {QUERY}}
  - derive:
      name: "response->>'name'"
      city: "response->>'$.location.city'"
      lat: "(response->>'$.location.lat')::double"
  - drop: response
sink:
  delta: {path: out}
"""


@contextmanager
def provider():
    command = [sys.executable, HERE / "provider.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"


class Case:
    def __init__(self, name, url, rows, options="", query=""):
        self.home, self.url, self.rows, self.served = folder(f"enrich-{name}"), url, rows, []
        (self.home / "in.csv").write_text("id\n" + "".join(f"{n}\n" for n in range(rows)))
        text = PIPELINE.replace("URL", url).replace("OPTIONS", options).replace("QUERY", query)
        (self.home / "pipeline.yaml").write_text(text)

    def levada(self):
        return self.measure([LEVADA, "run", "pipeline.yaml"], "out")

    def script(self, name, table="out"):
        python = peer(name)
        return lambda: self.measure([python, HERE / "peers" / f"enrich_{name}.py", self.url], table)

    def measure(self, command, table):
        remove(self.home / "out", self.home / ".levada")
        timing = timed(command, self.home)
        self.served.append(json.load(urlopen(f"{self.url}/stats")))
        assert self.served[-1]["count"] == self.rows, self.served
        got = pa.table(DeltaTable(self.home / table).scan()).select(["id", "name", "city", "lat"]).to_pydict()
        # Daft's jq leaves the quotes on a string.
        rows = sorted(
            (n, name.strip('"'), city.strip('"'), lat) for n, name, city, lat in zip(*got.values(), strict=True)
        )
        assert rows == [(n, f"Company {n}", f"City {n % 100}", n % 90 + 0.25) for n in range(self.rows)]
        return timing


def gets(url):
    case = Case("gets", url, 20_000, "concurrency: 100")
    contenders = {
        "Levada": case.levada,
        "Daft download": case.script("daft"),
        "dlt async transformer": case.script("dlt", "out/lake/items"),
    }
    compare("20,000 GETs, 100 in flight, three fields to Delta", contenders, 7)


def slow(url):
    case = Case("slow", url, 100_000, "concurrency: 1000", "wait: 100")
    seconds = compare("100,000 GETs of 100 ms, 1,000 in flight", {"Levada": case.levada}, rounds=1)["Levada"].seconds
    at_provider = case.rows / case.served[0]["seconds"]
    print(
        f"  of 10,000 a second: {at_provider:,.0f} at the provider, {case.rows / seconds:,.0f} over the whole process"
    )


def large(url):
    compare("500,000 GETs, default settings", {"Levada": Case("large", url, 500_000).levada}, rounds=1)


if __name__ == "__main__":
    with provider() as address:
        for chosen in sys.argv[1:] or ["gets", "slow", "large"]:
            {"gets": gets, "slow": slow, "large": large}[chosen](address)
