"""What the UI's pages say, with the store in a bucket and the browser behind a tunnel."""

import socket
import socketserver
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from select import select
from threading import Thread

import pytest
from playwright.sync_api import expect

from rec_pipeline.data.synthetic_shop import FIRST_DAY, LAST_DAY
from rec_pipeline.storage import files
from rec_pipeline_resources.instance import open_instance
from tests.command import BIN, command_json, serving, sets, wait_for
from tests.lab import TINY
from tests.nights import DATES, NIGHTLY


@contextmanager
def tunnel(url):
    """Like `ssh -L`: the UI's port under another number, and no other."""

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", int(url.split(":")[2]))) as ui:
                other = {ui: self.request, self.request: ui}
                while data := (ready := select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as server:
        server.daemon_threads = True
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


@pytest.mark.slow
def test_the_champions_page_its_report_and_a_backfill_that_is_turned_away(
    lab, nights, bucket, page, tmp_path
):
    store, local = f"{bucket}/store", Path(nights[0].store.uri)
    for path in filter(Path.is_file, local.rglob("*")):
        files.create(f"{store}/{path.relative_to(local)}", path.read_bytes())
    project = ["--events", lab.events, "--items", lab.items, "--store", store, *sets(*TINY, *NIGHTLY)]
    result = command_json("run", *project)

    def entry(url, name):
        page.goto(f"{url}/assets/champion")
        served = f"The model for {LAST_DAY}: checkpoint {result['checkpoint']['version']}"
        expect(page.get_by_text(served)).to_be_visible()
        return page.get_by_role("row").filter(has_text=name)

    ui = [BIN / "rec-pipeline", "ui", *project, *sets("gate.min_users=10000")]
    with serving(ui, tmp_path) as direct, tunnel(direct) as url, open_instance(store) as instance:
        with page.expect_popup() as opened:
            entry(url, "open the report").get_by_role("link").first.click()
        expect(opened.value.get_by_role("heading", name="Passed the gate and promoted")).to_be_visible()
        expect(opened.value.get_by_text(f"{result['score']:.4f}").first).to_be_visible()
        opened.value.close()

        page.goto(f"{url}/asset-groups")
        page.get_by_role("button", name="Materialize all").click()
        dialog = page.get_by_role("dialog")
        dialog.get_by_text("Latest").click()
        expect(dialog).to_contain_text(str(LAST_DAY))
        expect(dialog).to_contain_text(str(FIRST_DAY))
        dialog.get_by_text("Custom").click()
        dialog.locator("input[type=text]").first.fill(f"{DATES[0]}, {DATES[1]}")
        page.keyboard.press("Enter")
        dialog.get_by_role("button", name="Launch backfill").click()
        wait_for(instance.get_backfills, 60)
        page.goto("about:blank")
        wait_for(lambda: time.sleep(1) or instance.get_backfills()[0].backfill_end_timestamp, 400)
        assert instance.get_backfills()[0].status.value == "COMPLETED_SUCCESS"

        entry(url, "report as text").get_by_text("Show Markdown").click()
        expect(dialog.get_by_role("heading", name="Turned away, and not promoted").last).to_be_in_viewport()
        assert dialog.get_by_alt_text("Chart").first.evaluate("picture => picture.naturalWidth") > 0
