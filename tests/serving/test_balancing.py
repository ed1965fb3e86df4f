import asyncio
import os
from itertools import count

import pytest

from rec_pipeline.serving import balancing
from rec_pipeline.serving.balancing import Balancer, remove_worker


class Workers:
    """Two workers on a clock of the test's own. A client that is told to close comes back to the other."""

    def __init__(self, folder, monkeypatch, places):
        self.now, self.closed, self._ports = 1e9, 0, count()
        monkeypatch.setattr(balancing, "time", lambda: self.now)
        utime = os.utime
        monkeypatch.setattr(os, "utime", lambda path, times=None: utime(path, (self.now, self.now)))
        self._apps = [Balancer(self._answer, folder, number) for number in range(2)]
        self.clients = [(place, next(self._ports)) for place in places]

    async def _answer(self, scope, receive, send):
        self.now += 0.004
        await send({"type": "http.response.start", "status": 200, "headers": []})

    async def _ask(self, rounds, pause):
        for _ in range(rounds):
            start, busy = self.now, [0, 0]
            for number, (place, port) in enumerate(self.clients):

                async def send(message, number=number, place=place):
                    if (b"connection", b"close") in message["headers"]:
                        self.clients[number], self.closed = (1 - place, next(self._ports)), self.closed + 1

                self.now = start + busy[place]  # The workers run side by side.
                await self._apps[place]({"type": "http", "client": ("127.0.0.1", port)}, None, send)
                busy[place] = self.now - start
            self.now = start + max(busy) + pause

    def after(self, rounds, pause=0):
        asyncio.run(self._ask(rounds, pause))
        return sorted(place for place, _ in self.clients)


@pytest.mark.parametrize("places", [[0, 0, 0, 0], [0, 1, 1, 1], [0, 0, 1, 1], [1] * 12])
def test_busy_connections_are_spread_and_then_left_alone(places, tmp_path, monkeypatch):
    workers = Workers(tmp_path, monkeypatch, places)
    assert sum(workers.after(40)) == len(places) / 2
    closed = workers.closed
    assert sum(workers.after(100)) == len(places) / 2 and workers.closed == closed


def test_a_worker_with_time_to_spare_keeps_its_connections(tmp_path, monkeypatch):
    assert Workers(tmp_path, monkeypatch, [0] * 4).after(50, pause=0.1) == [0] * 4


def test_none_is_given_up_for_a_worker_that_has_died(tmp_path, monkeypatch):
    workers = Workers(tmp_path, monkeypatch, [0] * 4)
    remove_worker(tmp_path, 1)
    assert workers.after(50) == [0] * 4
