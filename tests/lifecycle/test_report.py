import re
from datetime import timedelta
from html import unescape

import pandas as pd

from rec_pipeline.lifecycle.report import write_report
from rec_pipeline.reporting.markdown import as_markdown
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.tasks.registry import open_pipeline
from tests.nights import DATES, night


def text_of(report):
    return " ".join(unescape(re.sub("<[^>]*>", " ", report.read("report.html").decode())).split())


def test_it_has_the_verdict_the_figures_the_trend_and_samples(lab, nights):
    run, text = nights[-1], text_of(nights[-1].report)
    assert "Passed the gate and promoted" in text and all(
        check["message"] in text for check in run.verdict.facts["checks"]
    )
    assert f"describe checkpoint {run.checkpoint.version} as it was before any catch-up" in text
    theirs = run.store.open("evaluation", run.verdict.facts["incumbent_evaluation"])
    cells = [
        "{:.4f} {:.4f} to {:.4f}".format(
            one.facts["metrics"]["ndcg@10"], *one.facts["intervals"]["model"]["ndcg@10"]
        )
        for one in (run.evaluation, theirs)
    ]
    assert f"ndcg@10 {' '.join(cells)}" in text
    assert all(
        f"{day} {one.verdict.facts['scores']['model']:.4f}" in text
        for day, one in zip(DATES, nights, strict=True)
    )
    first = read_parquet(run.evaluation, "ranks.parquet").to_pylist()[0]
    titles = pd.read_csv(lab.items, index_col="item_id")["title"]
    assert f"User {first['user_id']} with " in text and " ".join(titles[first["top_items"][:5]]) in text


def test_users_text_stays_text_and_the_page_needs_nothing_else(lab, nights, nights_store, tmp_path):
    title = '<script src="x.js"></script> & {{ 1 + 1 }} ![a](b) www.c'
    pd.read_csv(lab.items).assign(title=title).to_csv(tmp_path / "items.csv", index=False)
    report = write_report(
        open_pipeline(lab.project(nights_store, f"data.items={tmp_path}/items.csv"), nights_store),
        nights[0].evaluation,
    )
    assert title in text_of(report)
    assert not re.search(r"<(script|link|img|a)\b|url\(|@import", report.read("report.html").decode())
    markdown = as_markdown(report.read("report.html").decode())
    assert r"\<script" in markdown and r"!\[a\](b)" in markdown and "www.c" not in markdown


def test_the_markdown_has_the_tables_and_charts_and_no_users_id(nights):
    page = nights[-1].report.read("report.html").decode()
    markdown = as_markdown(page)
    assert f"| ndcg@10 | {nights[-1].evaluation.facts['metrics']['ndcg@10']:.4f} (" in markdown
    assert markdown.count("data:image/svg+xml") == page.count("<svg") > 3
    assert "shopper" in page and "shopper" not in markdown and "User no. 6 with" in markdown


def test_it_says_whether_the_model_was_promoted_and_who_is_ahead(lab, nights, nights_store):
    older = night(lab, nights_store, DATES[1] + timedelta(days=1), "gate.tolerance=1", "train.max_steps=1")
    text, comparison = text_of(older.report), older.verdict.facts["comparison"]
    assert f"Not promoted It passed the gate. The champion has seen later events, up to {DATES[2]}" in text
    assert f"bundle {nights[2].bundle.version}" in text and "Passed the gate" not in text
    lead = comparison["model"] - comparison["champion"]
    assert f"it is {abs(lead):.4f} {'behind' if lead < 0 else 'ahead of'} the champion" in text
    again = write_report(open_pipeline(lab.project(nights_store)), nights[0].evaluation, nights[0].verdict)
    assert "Promoted earlier, and since replaced" in text_of(again)
