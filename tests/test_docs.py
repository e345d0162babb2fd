"""The manual and the examples say what the product does."""

import re
import shutil
from decimal import Decimal
from pathlib import Path
from textwrap import dedent

import pytest
from project import counts

import levada
from levada.cli import parser
from levada.config.schema import components

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PIPELINES = [
    pytest.param(block, id=f"{page.name}-{number}")
    for page in PAGES
    for number, block in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL))
    if re.search("^(source|steps|stages):", block, re.MULTILINE)
]


@pytest.fixture
def with_variables(monkeypatch):
    def define(text):
        for name in re.findall(r"\$\{(\w+)\}", text):
            monkeypatch.setenv(name, "https://example.com/a-value-that-is-long-enough")
        return text

    return define


def example(project, name):
    shutil.copytree(ROOT / "examples" / name, project.root, ignore=shutil.ignore_patterns("lake"), dirs_exist_ok=True)
    return project


def test_the_orders_example(project):
    summary = example(project, "orders").run()
    assert counts(summary) == {"read": 9, "written": 6, "filtered": 1, "duplicates": 1, "rejected": 1}
    assert [(row["amount"], row["day"].day) for row in project.rows("lake/orders")[-2:]] == [(1249, 14), (64.5, 16)]
    assert f"{summary.counts}\n" in (ROOT / "README.md").read_text()


def test_the_campaign_costs_example(project):
    for _ in range(2):
        example(project, "campaign-costs").run(date="2026-03-14")
    assert project.column("cost_usd", "lake/costs", by="campaign") == [Decimal("310.25"), Decimal("150.50")]


@pytest.mark.parametrize("block", PIPELINES)
def test_each_pipeline_in_the_manual_is_valid(project, with_variables, block):
    for included in re.findall(r"!include ([\w./]+)", block):
        project.write(included, "select 1" if included.endswith(".sql") else "[]" if "steps" in included else "{}")
    assert levada.load(project.write("pipeline.yaml", with_variables(block))).spec.name


@pytest.mark.parametrize(("role", "kind"), [(role, kind) for role, kinds in components().items() for kind in kinds])
def test_each_component_has_a_valid_example(project, with_variables, role, kind):
    def part(role, kind):
        project.write(f"{role}-{kind}.yaml", with_variables(dedent(components()[role][kind].example)))
        return f"!include {role}-{kind}.yaml"

    resources = f"geocoder: {part('resource', 'rest')}, crm: {part('resource', 'postgres')}"
    keys = {"source": "source: {}", "sink": "sink: {}", "step": "steps: [{} ]", "alert": "alerts: [{} ]"}
    own = f"resources: {{ {resources}, own: {part('resource', kind if role == 'resource' else 'rest')} }}\n"
    text = own + keys.get(role, "").format(part(role, kind)) + ("\nsink: {delta: out}" if role == "source" else "")
    assert levada.load(project.write("pipeline.yaml", text)).spec.name == "pipeline"
    assert all(field.description for field in components()[role][kind].model_fields.values())


def test_the_reference_is_current(project):
    assert (ROOT / "docs/reference.md").read_text() == project.command("schema", "--markdown").out, (
        "run `make reference`"
    )


def test_every_command_and_flag_is_in_the_manual():
    manual = (ROOT / "docs/commands.md").read_text()
    for name, command in parser()._subparsers._group_actions[0].choices.items():
        for word in (f"`{name}", *re.findall(r"--[a-z-]+", command.format_usage())):
            assert word in manual


def test_links_lead_somewhere_and_every_page_is_listed():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), (page.name, link)
        assert page == PAGES[0] or f"docs/{page.name}" in PAGES[0].read_text()
