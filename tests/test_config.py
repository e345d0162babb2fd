import json
import sys

import pytest

import levada

SOURCE = "source: {files: inbox}\n"


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("sorce: {files: inbox}", 1, "unknown option `sorce`; did you mean `source`?"),
        ("source:\n  file: {path: x}", 2, "unknown source `file`; did you mean `files`?"),
        ("source:\n  files:\n    pth: x", 3, "did you mean `path`?"),
        ("source:\n  files: {archive: x}", 2, "the option `path` is required"),
        ("source:\n  files:\n    path:", 3, "expected path"),
        ("sink:\n  stdout:\n  path: x", 3, "indented too little"),
        ("source:\n  files: {path: x, load: Full}", 2, "did you mean `full`?"),
        ("source:\n  files: {path: x, wait: 30}", 2, "a duration such as"),
        ("source:\n  files: {path: x, header: 1x}", 2, "`header`: expected true or false"),
        ("source:\n  files: {path: x, columns: {a: integr}}", 2, "did you mean `integer`?"),
        ("source:\n  files: {path: 's3://b/x'}", 2, "only local paths"),
        ("source:\n  files:\n    path: {{ run.date }}", 3, "must be in quotes"),
        ("source:\n  files:\n    path: x/{{ run.day }}", 3, "`run.day` is not defined"),
        ("source:\n  files:\n    path: x/{{ run.date", 3, "template does not parse"),
        ("source:\n  files:\n    path: ${LEVADA_NOT_SET}", 3, "LEVADA_NOT_SET is not set"),
        ("source:\n\tfiles: x", 2, "indent with spaces"),
        ("source:\u00a0{files: x}\nsteps: []", 1, "no-break space"),
        ("name: a\nname: b", 2, "`name` is given twice"),
        ("name: !env X", 1, "unknown tag"),
        ("steps: !include gone.yaml", 1, "cannot read"),
        ("steps: !include pipeline.yaml", 1, "includes itself"),
        ("steps:\n  filter: a", 1, "expected a list"),
        ("steps:\n  - derive: {x: coalesce(a, b)}", 2, "YAML has cut this SQL at the `,`"),
        ("steps:\n  - filter: tag = 'a #1'", 2, "YAML has cut this SQL at the `#`"),
        ("steps:\n  - filter: a = = 1", 2, "does not parse"),
        ("steps:\n  - filter: a = $regoin\nparams: {region: eu}", 2, "did you mean `region`?"),
        ("steps:\n  - derive: {n: row_number() over ()}", 2, "use a `sql` step"),
        ("steps:\n  - sql: drop table input", 2, "one SELECT"),
        ("steps:\n  - sql: select {{ params.nope }}", 2, "`params.nope` is not defined"),
        ("steps:\n  - filter@v2: a", 2, "no version `v2`"),
        ("steps:\n  - filter: a\n    on_eror: fail", 3, "did you mean `on_error`?"),
        ("steps:\n  - expect: {a: b}\n    on_error: set_null", 3, "use `reject` or `fail`"),
        ("steps:\n  - python: {column: a, code: 'def transform(:'}", 2, "does not parse"),
        ("steps:\n  - python: {column: a}", 2, "`column` and `code`, or `function`"),
        ("source:\n  files: {path: x, date_format: '%Q'}", 2, "%Q"),
        ("source:\n  files: {path: x, encoding: hex}", 2, "unknown encoding"),
        ("source:\n  files: {path: '*.{csv,json}'}", 2, "no {a,b}"),
        ("steps:\n  - derive: {day: 2026-01-01}", 2, "a subtraction"),
        ("schedule: daily", 1, "cron expression"),
        ("rejects: {max: 5}", 1, "at most 1"),
        ("sink: {files: out.xlsx}", 1, "Levada writes csv"),
        ("sink: {delta: {path: x, mode: replace_partitions}}", 1, "needs `partition_by`"),
        ("source: {files: {path: a, archive: b}}", 1, "`archive` with `stdout`"),
        ("stages:\n  - source: {files: a}", 2, "needs a `name`"),
        (
            "a: &a [x, x, x, x, x, x, x, x]\n"
            + "".join(f"{n}: &{n} [{f'*{m},' * 8}]\n" for m, n in zip("abcdefg", "bcdefgh", strict=True)),
            1,
            "at most 200,000 values",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_with_its_line(project, text, line, message):
    project.write("pipeline.yaml", text)
    mistakes = project.mistakes()
    assert message in mistakes
    assert [row.split(":")[1] for row in mistakes.splitlines() if row.startswith("pipeline.yaml")][:1] == [str(line)]


def test_all_mistakes_come_at_once_with_the_text_underlined(project):
    project.write("parts/steps.yaml", "- selct: a\n")
    project.write("pipeline.yaml", "sink: {delta: {path: x, mod: append}}\nsteps:\n  - !include parts/steps.yaml\n")
    assert project.mistakes().splitlines() == [
        "parts/steps.yaml:1:3: unknown step `selct`; did you mean `select`?",
        "    - selct: a",
        "      ^^^^^",
        "pipeline.yaml:1:25: unknown option `mod`; did you mean `mode`?",
        "    sink: {delta: {path: x, mod: append}}",
        "                            ^^^",
    ]


def test_text_stays_as_typed_and_variables_stay_out_of_code(project, monkeypatch):
    monkeypatch.setenv("WHERE", "a: b, #c")
    project.write(
        "pipeline.yaml",
        "name: 0123\nparams: {a: NO, b: 0123, c: 10, d: '10', e: '${WHERE}', f: '${UNSET:-x}', g: '$${WHERE}'}\n"
        "steps:\n  - derive: {v: \"'${WHERE}${UNSET}'\"}\n",
    )
    pipeline = levada.load(project.root / "pipeline.yaml")
    assert pipeline.spec.name == "0123"
    assert list(pipeline.spec.params.values()) == ["NO", "0123", 10, "10", "a: b, #c", "x", "${WHERE}"]
    assert pipeline.apply([{"id": 1}])["v"].to_pylist() == ["${WHERE}${UNSET}"]


def test_a_path_is_relative_to_the_file_that_holds_it(project):
    project.write("parts/source.json", '{\n\t"files": {"path": "\\ud83d\\ude00"}\n}')
    project.write("parts/\U0001f600/a.csv", "id\n1\n")
    project.write(
        "pipeline.yaml", "\ufeff---\r\nsource: !include parts/source.json\r\nsink:\r\n  delta: {<<: {path: out}}\r\n"
    )
    project.run()
    assert project.column("id") == [1]


def test_a_secret_is_not_shown_beside_a_mistake(project):
    project.write("pipeline.yaml", "alerts:\n  - slack: {webhook: 'https://hooks.example/s3cret', on: sucess}\n")
    assert "s3cret" not in project.mistakes()


def test_parameters_are_checked_before_anything_is_touched(project):
    project.pipeline(params={"region": "eu", "needed": None})
    with pytest.raises(levada.Invalid, match=r"did you mean `region`(.|\n)*--set needed="):
        project.run(params={"regoin": "us"})
    assert project.files("out") == []


def test_an_outside_package_adds_a_step(project, monkeypatch):
    project.write("site/shout-1.dist-info/METADATA", "Name: shout\nVersion: 1\n")
    project.write("site/shout-1.dist-info/entry_points.txt", "[levada.steps]\nshout = shout:Shout\nleak = shout:Leak\n")
    project.write(
        "site/shout.py",
        "import pyarrow.compute as pc\nfrom levada.kit.components import Step\n"
        "class Shout(Step):\n    column: str\n    def apply(self, rows, scope):\n"
        "        return rows.append_column('loud', pc.utf8_upper(rows[self.column]))\n"
        "class Leak(Step):\n    def apply(self, rows, scope):\n        return rows[1:]\n",
    )
    monkeypatch.syspath_prepend(project.root / "site")
    assert levada.Pipeline(steps=[{"shout": {"column": "v"}}]).apply([{"v": "a"}]).to_pylist() == [
        {"v": "a", "loud": "A"}
    ]
    project.pipeline("leak").write("inbox/a.csv", "id\n1\n2\n")
    assert "not accounted for 1 rows" in project.failure()
    del sys.modules["shout"]


def test_the_json_schema_agrees_with_the_loader(project):
    from jsonschema import Draft202012Validator

    schema = json.loads(project.command("schema").out)
    Draft202012Validator.check_schema(schema)
    good = {
        "source": {"files": "a"},
        "steps": [{"dedupe@v1": {"key": "id"}, "when": "a"}, {"drop": ["a"]}],
        "sink": "stdout",
    }
    bad = [
        {"sorce": {}},
        {"steps": [{"dedupe": {}}]},
        {"steps": [{"when": "a"}]},
        {"sink": {"delta": {"path": "a", "mode": "x"}}},
    ]
    assert [Draft202012Validator(schema).is_valid(pipeline) for pipeline in (good, *bad)] == [True] + [False] * 4
