from datetime import date

import pytest

from rec_pipeline.config.loading import load_project
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle.alerts import alert, staleness
from rec_pipeline.storage.champion import Promotion


def test_a_passing_fault_is_retried_and_the_url_can_come_from_the_environment(webhook, monkeypatch):
    monkeypatch.setenv("HOOK", webhook.url)
    webhook.statuses = [503]
    project = load_project(overrides=["automation.webhook=$HOOK"])
    assert alert(project, "run_failed", "It broke.", as_of="2024-03-01")
    body = {"event": "run_failed", "text": "rec-pipeline: It broke.", "as_of": "2024-03-01"}
    assert webhook.received == [body | {"store": project.store}]


def test_a_refusal_is_a_warning_and_the_url_is_never_shown(webhook, caplog):
    webhook.statuses = [404]
    project = load_project(overrides=[f"automation.webhook={webhook.url}"])
    assert not alert(project, "run_failed", "It broke.")
    assert "status 404" in caplog.text
    assert "secret-token" not in caplog.text + project.model_dump_json()


def test_staleness():
    champion, project = (
        Promotion(bundle="b", checkpoint="c", verdict=None, last_day=date(2024, 3, 1)),
        load_project(),
    )
    assert staleness(champion, project, date(2024, 3, 4)) is None
    assert "4 days ago" in staleness(champion, project, date(2024, 3, 5))


@pytest.mark.parametrize("setting", ["cron=0 25 * * *", "cron=nightly", "timezone=Mars/Base", "webhook=hook"])
def test_bad_automation_is_named(setting):
    with pytest.raises(InputError, match=f"automation.{setting.partition('=')[0]}"):
        load_project(overrides=[f"automation.{setting}"])
