"""The docs' links, and their Python on the released stores. `test_fit.py` runs the README's."""

import re
import shlex

import pandas as pd
from typer.main import get_command

from rec_pipeline.cli.main import app
from rec_pipeline.config.outputs import SOURCE_NAMES
from rec_pipeline.serving.opening import champion_bundle
from rec_pipeline.storage.artifact import FORMAT
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.testing import grocer
from tests import readme, records

EVENTS = pd.DataFrame({"user_id": "alice", "item_id": ["sku-0002", "sku-0003"], "timestamp": [1, 2]})


def store(name):
    return Store(str(readme.ROOT / "tests" / "stores" / f"format-{FORMAT}" / name))


def bundle_uri(name):
    return champion_bundle(store(name)).uri


def run(page, **names):
    """Runs the page's Python with these variables, and returns the variables that it leaves."""
    for code in readme.blocks("python", f"docs/{page}.md"):
        exec(code, names)
    return names


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in [readme.ROOT / "README.md", readme.ROOT / "CHANGELOG.md", *readme.ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)


def test_the_first_week_has_only_commands_and_options_that_exist():
    lines = "".join(readme.blocks("sh", "docs/first-week.md")).splitlines()
    shown = [shlex.split(line)[1:] for line in lines if line.startswith("rec-pipeline")]
    given = {name: get_command(app).commands[name].make_context(name, rest).params for name, *rest in shown}
    assert {"init", "run", "backfill", "outcomes"} < given.keys()
    assert (given["ui"]["port"], given["serve"]["port"]) == (3000, 8000)


def test_the_policy_page_describes_every_source():
    table = (readme.ROOT / "docs/policy.md").read_text().partition("## Sources")[2].partition("##")[0]
    assert tuple(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) == SOURCE_NAMES


def test_every_page_with_python_has_a_test():
    pages = [page for page in readme.ROOT.glob("docs/*.md") if readme.blocks("python", page)]
    assert {f"test_{page.stem.replace('-', '_')}" for page in pages} <= globals().keys()


def test_dataset():
    dataset = store("retriever").all("dataset")[-1]
    left = run("dataset", dataset_uri=dataset.uri)
    assert left["position"].epoch == 9
    assert len(left["batch"].users) == (left["Shards"](dataset, "train").rows - 1) % 128 + 1
    assert 0 <= left["batch"].items.max() < len(read_parquet(dataset, "items.parquet"))


def test_serving():
    rules = {"allowed_ids": ["sku-0004", "sku-0005"], "blocked_ids": ["sku-0005"]}
    left = run("serving", bundle_uri=bundle_uri("retriever"), events=EVENTS, **rules)
    assert left["model"].recommend(EVENTS, k=10)["rank"].tolist() == list(range(1, 11))
    assert left["limited"].recommend(EVENTS, k=10)["item_id"].tolist() == ["sku-0004"]


def test_python(fit_small, tmp_path):
    """`test_plugins.py` runs the other blocks."""
    fit_small(**{"recommend.sources": "ease", "train.max_steps": 1, "train.refit_epochs": 0})
    left = {"events": grocer.events(100), "items": grocer.catalogue(), "folder": tmp_path}
    exec(readme.blocks("python", "docs/python.md")[0], left)
    assert len(left["again"]) == len(left["lists"]) == 1000


def test_ranking():
    left = run("ranking", bundle_uri=bundle_uri("ranker"), frame=records.impressions(20))
    assert set(left["scores"]) == {"p_click", "p_buy", "score"}
    assert len(left["scores"]) == len(left["onnx_inputs"]["dense"]) == 20


def test_graphs():
    left = run("graphs", bundle_uri=bundle_uri("graph"), item_ids=["001"])
    assert len(left["neighbours"]) == 5
    assert set(left["neighbours"]["neighbour_id"]) < set(left["vectors"].index)


def test_several_models():
    retriever, ranker = bundle_uri("models/models/retriever"), bundle_uri("models/models/ranker")
    left = run("several-models", bundle_uri=retriever, ranker_uri=ranker, events=EVENTS)
    assert len(left["lists"]) == 10 and left["lists"]["score"].is_monotonic_decreasing


def test_dagster(tmp_path, monkeypatch):
    (tmp_path / "pipeline.yaml").write_text("data: {events: events, first_date: 2024-01-01}")
    monkeypatch.chdir(tmp_path)
    defs = run("dagster")["defs"]
    defs.validate_loadable(defs)
    named = re.findall(r"`(shop_rec_\w+)`", (readme.ROOT / "docs/dagster.md").read_text())
    assert set(named) == {
        *defs.resources,
        *(one.name for one in (*defs.jobs, *defs.schedules, *defs.sensors)),
    }
