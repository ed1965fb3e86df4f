"""A seeded state machine: runs, promotions, rollbacks, erasures and gc, killed or crossing one another."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import count
from pathlib import Path
from threading import Event
from unittest import mock

import pandas as pd
import pytest

from rec_pipeline.cli.admin import store_status
from rec_pipeline.data.synthetic_shop import LAST_DAY
from rec_pipeline.data.users import UserSet
from rec_pipeline.errors import InputError
from rec_pipeline.lifecycle import retention
from rec_pipeline.lifecycle.erasure import forget, writing_to
from rec_pipeline.lifecycle.promotion import promote_by_hand, roll_back
from rec_pipeline.lifecycle.recommendations import refresh_lists
from rec_pipeline.storage import current, files, lease
from rec_pipeline.storage.champion import PromotionLog
from rec_pipeline.storage.current import current_lists, outdated_lists, published
from rec_pipeline.storage.erasures import ErasureLog
from rec_pipeline.storage.store import Store
from rec_pipeline.storage.verification import verify
from rec_pipeline.tasks.registry import load_champion, open_pipeline
from tests.command import wait_for
from tests.nights import BLENDED, DATES, REJECTED, night
from tests.traces import files_naming

CHANGES = {"run": 90, "promote": 4, "rollback": 4, "forget": 120, "gc": 40}
"""About how many files each operation changes."""


class Killed(BaseException):
    pass


@contextmanager
def before_each_change(action):
    """Calls `action(number)` before this process writes or removes a file other than a lease."""
    numbers, originals = count(), {name: getattr(files, name) for name in ("create", "move_in", "remove")}

    def watched(name):
        def change(*arguments):
            if not any("_lease-" in str(one) for one in arguments[:2]):
                action(next(numbers))
            return originals[name](*arguments)

        return change

    with mock.patch.dict(vars(files), {name: watched(name) for name in originals}):
        yield


class Machine:
    def __init__(self, lab, store, seed):
        self.lab, self.uri, self.random = lab, store.uri, random.Random(seed)
        self.project = lab.project(store, "retention.keep_days=0", "retention.rollbacks=1")
        self.asked, self.forgotten, self.killed = [], set(), False

    @property
    def store(self):
        return Store(self.uri)

    @property
    def pipeline(self):
        return open_pipeline(self.project, launch=self.lab.pool)

    def run(self, day=None, settings=None):
        day = day or self.random.choice([*DATES, LAST_DAY - timedelta(days=3), LAST_DAY])
        settings = self.random.choice([(), BLENDED, REJECTED]) if settings is None else settings
        with writing_to({"": self.pipeline}, "a run"):
            night(self.lab, self.store, day, "train.epochs=6", *settings)
        self.forgotten |= {
            user for user in self.asked if user in UserSet(ErasureLog.read(self.store).forgotten)
        }
        self.killed = False

    def promote(self, version=None):
        version = version or self.random.choice(self.store.all("bundle")).version
        with self._unless("has no checkpoint|no longer in the store"):
            promote_by_hand(self.pipeline, version)

    def rollback(self):
        with self._unless("no earlier champion|no longer in the store"):
            roll_back(self.pipeline)

    def forget(self):
        self.asked.append(user := f"shopper-{len(self.asked) + 10:04}")
        forget(self.pipeline, UserSet.of([user]))
        self.forgotten.add(user)

    def gc(self):
        retention.collect(self.pipeline)

    @contextmanager
    def _unless(self, refusals):
        try:
            with writing_to({"": self.pipeline}, "a command"):
                yield
        except InputError as error:
            assert any(refusal in str(error) for refusal in refusals.split("|"))

    def kill(self, operation, after):
        """No later change succeeds either, so nothing is cleaned up."""

        def die(number):
            if number >= after:
                self.killed = True
                raise Killed

        with suppress(Killed), before_each_change(die):
            operation()

    def cross(self, first, second, after):
        """Holds `first` before one of its changes, until `second` has ended or waits for a lease."""
        waits, started = Event(), []

        def start_second(number):
            if number == after and not started:
                started.append(pool.submit(second))
                wait_for(lambda: started[0].done() or waits.is_set(), 300)

        with mock.patch.object(lease.log, "warning", lambda *_: waits.set()), ThreadPoolExecutor(1) as pool:
            with before_each_change(start_second):
                first()
            for future in started:
                future.result(300)

    def step(self):
        first, second = self.random.choices(list(CHANGES), k=2)
        manner, after = self.random.choice(["kill", "cross"]), self.random.randrange(CHANGES[first])
        print(manner, first, second, after)
        if manner == "kill":
            self.kill(getattr(self, first), after)
        else:
            self.cross(getattr(self, first), getattr(self, second), after)
        self.check()

    def check(self):
        store = self.store
        outdated = list(filter(None, [outdated_lists(store)]))
        assert verify(store).problems == outdated and (self.killed or not outdated)
        assert set(outdated) <= set(store_status(self.project)["problems"])
        served = load_champion(self.project).service.for_user("shopper-0002", 10)
        listed = pd.read_parquet(current_lists(store)).query("user_id == 'shopper-0002'")["item_id"]
        assert served.personalized and (outdated or [one["item_id"] for one in served.items] == list(listed))
        assert not [name for user in self.forgotten for name in files_naming(self.uri, user)]
        assert not list(Path(self.uri).glob("_lease-*"))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_the_champion_always_serves_and_the_forgotten_stay_so(lab, nights_store, seed):
    machine = Machine(lab, nights_store, seed)
    for _ in range(12):
        machine.step()
    machine.run(LAST_DAY, REJECTED)
    machine.check()


def test_gc_and_a_promotion_wait_for_each_other(lab, nights, nights_store):
    machine = Machine(lab, nights_store, 0)
    machine.cross(lambda: machine.promote(nights[0].bundle.version), machine.gc, after=0)
    assert PromotionLog.read(nights_store).champion.bundle == nights[0].bundle.version
    assert not nights_store.find("bundle", nights[1].bundle.version)
    machine.check()


def test_gc_waits_for_a_rejected_night_and_leaves_what_its_lists_need(lab, nights, nights_store):
    machine = Machine(lab, nights_store, 0)
    machine.cross(lambda: machine.run(LAST_DAY, REJECTED), machine.gc, after=20)
    lists = published(nights_store)
    assert lists["bundle"] == nights[-1].bundle.version and lists["dataset"] != nights[-1].dataset.version
    assert len(nights_store.all("sources")) == len(nights_store.all("blend")) + 1 == 3
    machine.check()


@pytest.mark.parametrize("after", [1, 9, 40])
def test_the_next_command_completes_a_killed_erasure(lab, nights_store, after):
    machine = Machine(lab, nights_store, 0)
    machine.kill(machine.forget, after)
    assert machine.killed and "interrupted" in store_status(machine.project)["problems"][0]
    machine.check()
    machine.rollback()
    assert not files_naming(machine.uri, machine.asked[0]) and not store_status(machine.project)["problems"]


def test_lists_that_a_kill_left_behind_are_reported_and_mended(lab, nights, nights_store):
    machine = Machine(lab, nights_store, 0)
    machine.kill(machine.rollback, after=2)
    assert PromotionLog.read(nights_store).champion.bundle == nights[1].bundle.version
    assert (
        "champion's lists" in verify(nights_store).problems[0] == store_status(machine.project)["problems"][0]
    )
    refresh_lists(
        open_pipeline(machine.project, nights_store, lab.pool)
    )  # As a night does whose model is turned away.
    assert not verify(nights_store).problems


def test_a_signal_between_a_promotion_and_its_lists_leaves_both(lab, nights_store):
    copy, signals = current._copy, [KeyboardInterrupt]

    def interrupted(*arguments):
        if signals:
            raise signals.pop()
        copy(*arguments)

    with mock.patch.object(current, "_copy", interrupted), pytest.raises(KeyboardInterrupt):
        night(lab, nights_store, LAST_DAY)
    assert PromotionLog.read(nights_store).champion.last_day == LAST_DAY and not verify(nights_store).problems
