"""The real daemon: sensors, the schedule, a backfill from the UI, and a run whose process is killed."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import psutil
import pytest

from rec_pipeline.data.sequences import end_of
from rec_pipeline.data.synthetic_shop import FIRST_DAY, LAST_DAY, write_shop
from rec_pipeline.storage.champion import Succession
from rec_pipeline.storage.store import Store
from resources.instance import open_instance
from tests.command import BIN, serving, sets, wait_for
from tests.lab import TINY
from tests.nights import NIGHTLY

DAYS = [(LAST_DAY - timedelta(days=back)).isoformat() for back in (3, 2, 1, 0)]


@pytest.mark.timeout(900)
def test_set_up_once(page, webhook, tmp_path):
    events, _ = write_shop(str(tmp_path), users=300, items=60)
    store = Store(str(tmp_path / "store"))
    due = datetime.now(ZoneInfo("Asia/Kolkata")) + timedelta(minutes=2)
    automation = (
        f"cron={due.minute} {due.hour} * * *",
        "timezone=Asia/Kolkata",
        "watch=true",
        "watch_days=2",
    )
    automation += ("watch_seconds=5", f"webhook={webhook.url}")
    settings = sets(
        *TINY,
        *NIGHTLY,
        "train.refit_epochs=0",
        f"data.first_date={FIRST_DAY}",
        *(f"automation.{one}" for one in automation),
    )
    command = [BIN / "rec-pipeline", "ui", "--events", events, "--store", store.uri, *settings]

    with serving(command, tmp_path) as url, open_instance(store.uri) as instance:

        def runs(tag):
            found = reversed(instance.get_run_records())
            return [
                one
                for one in found
                if "dagster/partition" in one.dagster_run.tags and tag in one.dagster_run.tags
            ]

        def succeeded(tag, count):
            def done():
                time.sleep(1)
                return [one for one in runs(tag) if one.dagster_run.is_success][count - 1 :]

            wait_for(done, 400)
            started = sorted(runs(tag), key=lambda one: one.start_time)
            return [one.dagster_run.tags["dagster/partition"] for one in started]

        def parents():
            return {
                one.facts["lineage"]["last_day"]: one.facts["lineage"]["parent"]
                for one in store.all("checkpoint")
            }

        assert succeeded("dagster/sensor_name", 2) == DAYS[2:]
        first, second = store.all("checkpoint")
        assert parents() == {DAYS[2]: None, DAYS[3]: first.version}

        # A late file retrains only the date that sees it. That run is killed, and starts again by itself.
        Path(events, "late.csv").write_text(
            f"user_id,item_id,timestamp\nshopper-0001,sku-0002,{end_of(LAST_DAY) // 10**6 - 1}\n"
        )
        torchrun = wait_for(launched_by_a_run, 200)
        victim = torchrun.parent()
        victim.kill()
        succeeded("dagster/parent_run_id", 1)
        assert not torchrun.is_running() or torchrun.status() == psutil.STATUS_ZOMBIE
        assert [one.facts["lineage"]["last_day"] for one in store.all("checkpoint")[2:]] == DAYS[3:]
        champion = Succession.read(store).champion
        assert champion.checkpoint not in (first.version, second.version)

        page.goto(f"{url}/asset-groups")
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_placeholder("ex:").fill(f"[{DAYS[0]}...{DAYS[1]}]")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Launch backfill").click()
        assert succeeded("dagster/backfill", 2) == DAYS[:2]
        assert parents()[DAYS[0]] is None and parents()[DAYS[1]] == store.all("checkpoint")[3].version
        assert Succession.read(store).champion == champion

        assert succeeded("dagster/schedule_name", 1) == [str(due.astimezone(UTC).date() - timedelta(days=1))]
        assert {message["event"] for message in webhook.received} == {"run_failed", "champion_stale"}


def launched_by_a_run():
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "torch.distributed.run" in process.cmdline() and "rec_pipeline.worker" in process.cmdline():
                return process
    return None
