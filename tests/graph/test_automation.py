"""The real daemon: sensors, the schedule, a backfill from the UI, and a run whose process is killed."""

import shutil
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import psutil
import pytest

from rec_pipeline.data.sequences import end_of
from rec_pipeline.data.synthetic_shop import FIRST_DAY, LAST_DAY
from rec_pipeline.storage.champion import current_champion
from rec_pipeline_resources.instance import open_instance
from tests.command import BIN, serving, sets, wait_for
from tests.lab import TINY
from tests.nights import NIGHTLY, night

DAYS = [LAST_DAY - timedelta(days=back) for back in (3, 2, 1, 0)]
ZONE = "Asia/Kolkata"


def finished_dates(instance, tag, successes):
    """Waits for that many of the runs with this tag to succeed, and gives all in the order of their start."""

    def look():
        time.sleep(1)
        records = [
            one
            for one in instance.get_run_records()
            if {tag, "dagster/partition"} <= set(one.dagster_run.tags)
        ]
        return sum(one.dagster_run.is_success for one in records) >= successes and records

    return [
        one.dagster_run.tags["dagster/partition"]
        for one in sorted(wait_for(look, 400), key=lambda one: one.start_time)
    ]


def backfill_succeeded(instance):
    time.sleep(1)
    [backfill] = instance.get_backfills()
    return backfill.status.value == "COMPLETED_SUCCESS"


def ranks_of_a_run():
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "rec_pipeline.worker" in " ".join(process.cmdline()):
                return process
    return None


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_set_up_once(lab, page, webhook, tmp_path):
    store, events = lab.new_store(), shutil.copytree(lab.events, tmp_path / "events")
    earlier, latest = (night(lab, store, day, "train.refit_epochs=0") for day in DAYS[2:])
    (events / "late.csv").write_text(
        f"user_id,item_id,timestamp\nshopper-0001,sku-0002,{end_of(LAST_DAY) // 10**6 - 1}\n"
    )

    due = datetime.now(ZoneInfo(ZONE)) + timedelta(minutes=3)
    automation = (f"cron={due.minute} {due.hour} * * *", f"timezone={ZONE}", f"webhook={webhook.url}")
    automation += ("watch=true", "watch_days=2", "watch_seconds=15")
    settings = (*TINY, *NIGHTLY, "train.refit_epochs=0", f"data.first_date={FIRST_DAY}")
    command = [BIN / "rec-pipeline", "ui", "--events", events, "--store", store.uri]
    command += sets(*settings, *(f"automation.{one}" for one in automation))

    def trained():
        lineages = (one.facts["lineage"] for one in store.all("checkpoint")[2:])
        return [(lineage["last_day"], lineage["parent"]) for lineage in lineages]

    with serving(command, tmp_path) as url, open_instance(store.uri) as instance:
        # The late file retrains only the date that sees it. That run is killed, and the pool comes free.
        started = wait_for(ranks_of_a_run, 300)
        started.parent().kill()
        finished_dates(instance, "dagster/parent_run_id", 1)
        assert not started.is_running() or started.status() == psutil.STATUS_ZOMBIE
        assert set(finished_dates(instance, "dagster/sensor_name", 0)) == {str(LAST_DAY)}
        assert trained() == [(str(LAST_DAY), earlier.checkpoint.version)]
        champion = current_champion(store)
        assert champion.checkpoint != latest.checkpoint.version and champion.last_day == LAST_DAY

        page.goto(f"{url}/asset-groups")
        page.get_by_role("button", name="Materialize all").click()
        dialog = page.get_by_role("dialog")
        dialog.get_by_text("Show all partitions").click()
        dialog.get_by_text("Custom").click()
        dialog.locator("input[type=text]").first.fill(f"[{DAYS[0]}...{DAYS[1]}]")
        page.keyboard.press("Enter")
        dialog.get_by_role("button", name="Launch backfill").click()
        wait_for(instance.get_backfills, 60)
        page.close()
        wait_for(lambda: backfill_succeeded(instance), 400)  # Dagster may give a date several runs.
        first_runs = dict.fromkeys(finished_dates(instance, "dagster/backfill", 2))
        assert list(first_runs) == [str(day) for day in DAYS[:2]]
        assert trained()[1:] == [(str(DAYS[0]), None), (str(DAYS[1]), store.all("checkpoint")[3].version)]
        assert current_champion(store) == champion

        yesterday = due.astimezone(UTC).date() - timedelta(days=1)
        missing = f"The events of {yesterday} have not arrived"
        wait_for(lambda: any(missing in message["text"] for message in webhook.received), 400)
        assert finished_dates(instance, "dagster/schedule_name", 0) == [str(yesterday)]
        assert {message["event"] for message in webhook.received} == {"run_failed", "champion_stale"}
