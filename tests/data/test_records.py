"""How files of impressions and edges are understood without a declaration."""

import pandas as pd
import pytest

from rec_pipeline.cli.options import Source
from rec_pipeline.cli.starting import write_project_file
from rec_pipeline.config.loading import load_project
from rec_pipeline.data.records.dataset import scan_whole
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle.dataset import make_dataset, read_events
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.registry import open_pipeline
from tests.records import LAST_DAY, impressions


def proposed(events, kind):
    file = events.parent / "pipeline.yaml"
    write_project_file(Source.of(events=str(events), overrides=[f"model.kind={kind}"]), file)
    return load_project(file=str(file))


def parts_of(project):
    store = Store(project.store)
    dataset = make_dataset(
        open_pipeline(project, store), read_events(open_pipeline(project, store)), LAST_DAY
    )
    return [
        pd.concat(rows.to_pandas() for rows in scan_whole(dataset, [part]))
        for part in ("train", "validation", "test")
    ]


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_init_proposes_a_declaration(tmp_path):
    rows = impressions(500).drop(columns="dwell").rename(columns={"weight": "sample_weight"})
    rows.assign(request_id=range(500), shop_id=3).to_csv(tmp_path / "log.csv", index=False)
    project = proposed(tmp_path / "log.csv", "dcn")
    declared = project.impressions
    assert (list(declared.labels), declared.dense, declared.id_columns) == (
        ["buy", "click"],
        ("price",),
        ("request_id",),
    )
    multi = {name: own.multi for name, own in declared.categorical.items()}
    assert multi == {"colour": False, "item": False, "seen": True, "shop_id": False, "user": False}
    assert (declared.vectors["taste"].size, declared.weight_column) == (2, "sample_weight")
    assert sum(map(len, parts_of(project))) == 500


def test_an_exported_index_is_no_feature(tmp_path):
    impressions(200).to_csv(tmp_path / "log.csv")
    declared = proposed(tmp_path / "log.csv", "dcn").impressions
    assert declared.id_columns == ("1",) and "1" not in declared.feature_columns


def test_criteos_layout_needs_no_declaration(tmp_path):
    fields = [[row % 3 // 2, "", *range(row, row + 12), *[f"{row % 7:07x}e"] * 25, ""] for row in range(300)]
    (tmp_path / "day_0.tsv").write_text("".join("\t".join(map(str, row)) + "\n" for row in fields))
    project = proposed(tmp_path / "day_0.tsv", "dlrm")
    assert (len(project.impressions.dense), len(project.impressions.categorical)) == (13, 26)
    rows = pd.concat(parts := parts_of(project))
    assert (len(rows), rows["label:label"].sum()) == (300, 100) and 15 < len(parts[2]) < 45
    assert rows["number:I1"].isna().all() and rows["category:C1"].nunique() == 7


def test_a_log_without_a_label_is_refused(tmp_path):
    impressions(50).drop(columns=["click", "buy"]).to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(InputError, match=r"impressions\.labels"):
        proposed(tmp_path / "log.csv", "masknet")


def test_triples_are_split_by_their_files_names(tmp_path):
    (folder := tmp_path / "graph").mkdir()
    for name, count in (("train", 30), ("valid", 4), ("test", 5)):
        (folder / f"{name}.txt").write_text("".join(f"00{n}\t_{name}\t0{n + 1}\n" for n in range(count)))
    parts = parts_of(proposed(folder, "kge"))
    assert [(len(own), *own["relation"].unique()) for own in parts] == [
        (30, "_train"),
        (4, "_valid"),
        (5, "_test"),
    ]
    assert "000" in set(parts[0]["source"])


def test_an_event_log_is_a_graph_of_users_and_items(tmp_path):
    log = impressions(500)[["user", "item", "timestamp"]].assign(event_type=["view", "buy"] * 250)
    log.to_parquet(tmp_path / "log.parquet")
    rows = pd.concat(parts_of(proposed(tmp_path / "log.parquet", "kge"))).astype(str)
    found = rows.value_counts(["source_type", "relation", "destination_type"]).to_dict()
    assert found == {("user", "view", "item"): 250, ("user", "buy", "item"): 250}


@pytest.mark.parametrize("kind", ["dcn", "kge"])
def test_where_filters_impressions_and_edges(tmp_path, kind):
    rows = impressions(200)
    table = rows.rename(columns={"user": "source", "item": "destination"}) if kind == "kge" else rows
    table.to_csv(tmp_path / "log.csv", index=False)
    project = proposed(tmp_path / "log.csv", kind)
    project = project.model_copy(update={"data": project.data.model_copy(update={"where": "click = 1"})})
    summary = read_events(open_pipeline(project, Store(project.store))).summary
    assert (summary.events, summary.filtered) == (rows["click"].sum(), 200 - rows["click"].sum())
