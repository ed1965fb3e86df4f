"""Things that befall a rank of the pool during one job. Arguments arrive as text."""

import errno
import json
import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch

from rec_pipeline import progress
from rec_pipeline.storage import disk, files
from rec_pipeline.tables.base import Tables
from rec_pipeline.tasks.recommend.sources.network import model, search
from rec_pipeline.testing.rank_pool import is_last_rank, stop_after
from rec_pipeline.training.snapshots import tensors
from rec_pipeline.training.stepping import Stepper
from tests.syncs import recording_syncs


@contextmanager
def environment(watchdog, *settings):
    with patch.dict(os.environ, dict(setting.split("=", 1) for setting in settings)):
        yield


@contextmanager
def stop_in_bucket(watchdog, step, *settings):
    with environment(watchdog, *settings), stop_after(watchdog, step):
        yield


@contextmanager
def deterministic(watchdog, stop_step=0):
    """CUDA then adds in a fixed order, so that two runs can be compared bit for bit."""
    torch.use_deterministic_algorithms(True)
    try:
        with stop_after(watchdog, stop_step):
            yield
    finally:
        torch.use_deterministic_algorithms(False)


def killed_while_saving(watchdog, step):
    """The last rank dies after its files of that snapshot are in the store, but before its manifest."""
    create = files.create

    def dying(uri, content):
        if f"step-{int(step):09d}" in uri and is_last_rank():
            os.kill(os.getpid(), signal.SIGKILL)
        return create(uri, content)

    return patch.object(files, "create", dying)


def disk_full_from(watchdog, step):
    move_in = disk.move_in

    def full(source, uri):
        if f"step-{int(step):09d}" in uri:
            with patch("os.fsync", side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))):
                return move_in(source, uri)
        return move_in(source, uri)

    return patch.object(disk, "move_in", full)


@contextmanager
def uploads_held_until(watchdog, step):
    """No snapshot reaches the store before training has come to that step."""
    move_in, reached = files.move_in, [0]

    def held(source, uri):
        deadline = time.monotonic() + 30
        while "/work/" in uri and reached[0] < int(step):
            assert time.monotonic() < deadline, "training waited for an upload"
            time.sleep(0.01)
        return move_in(source, uri)

    with (
        patch.object(files, "move_in", held),
        progress.listening(lambda update: reached.insert(0, update.done)),
    ):
        yield


@contextmanager
def nan_loss_at(watchdog, step, folder):
    """On the last rank alone. Every backward pass of that step leaves a file in `folder`."""
    loss, calls = model.softmax_loss, []

    def poisoned(inputs):
        calls.append(None)
        value = loss(inputs)
        if len(calls) < int(step):
            return value
        value.register_hook(lambda _: Path(folder, os.environ["RANK"]).touch())
        return value * torch.nan if is_last_rank() else value

    with patch.object(model, "softmax_loss", poisoned):
        yield


def nan_gradient_at(watchdog, step):
    loss, calls = model.softmax_loss, []

    def poisoned(inputs):
        calls.append(value := loss(inputs))
        value.register_hook(lambda gradient: gradient * torch.nan if len(calls) == int(step) else None)
        return value

    return patch.object(model, "softmax_loss", poisoned)


def record_syncs(watchdog, folder):
    """Leaves the functions in which rank 0 waited for its device during the third step."""
    take = Stepper.take

    def recorded(stepper, step, number, factor):
        if number != 3 or stepper.fabric.global_rank:
            return take(stepper, step, number, factor)
        with recording_syncs(stepper.fabric.device) as syncs:
            outcome = take(stepper, step, number, factor)
        Path(folder, "syncs.json").write_text(json.dumps(syncs))
        return outcome

    return patch.object(Stepper, "take", recorded)


def count_table_passes(watchdog, folder):
    rank, passes = search.rank_catalogue, []

    def counted(queries, *arguments, **options):
        passes.append(len(queries))
        Path(folder, os.environ["RANK"]).write_text(json.dumps(passes))
        return rank(queries, *arguments, **options)

    return patch.object(search, "rank_catalogue", counted)


def equal_item_vectors(watchdog):
    def initialize(tables, seed):
        for pieces in tables.weights().values():
            for piece in pieces.held.values():
                piece.fill_(0.5)

    return patch.object(Tables, "initialize", initialize)


def small_blocks(watchdog):
    return patch.object(tensors, "BLOCK_BYTES", 1024)


@contextmanager
def count_block_calls(watchdog, folder):
    from rec_pipeline.tasks.recommend.sources.network.sasrec import Attention

    forward, calls = Attention.forward, []

    def counted(layer, states, bias):
        if layer.training:
            calls.append(None)
            Path(folder, "calls").write_text(str(len(calls)))
        return forward(layer, states, bias)

    with patch.object(Attention, "forward", counted):
        yield


@contextmanager
def count_compilations(watchdog, folder):
    from torch._inductor import compile_fx

    compile_graph, graphs = compile_fx.compile_fx, []

    def counted(*arguments, **options):
        graphs.append(None)
        Path(folder, "graphs").write_text(str(len(graphs)))
        return compile_graph(*arguments, **options)

    with patch.object(compile_fx, "compile_fx", counted):
        yield


def count_progress(watchdog, folder):
    return progress.listening(lambda update: Path(folder, "total").write_text(str(update.total)))
