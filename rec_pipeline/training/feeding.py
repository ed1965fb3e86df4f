"""Copying batches to the device. With pipelined tables, the ids of the next batches travel meanwhile."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from rec_pipeline.tables.base import Tables, advance
from rec_pipeline.training.batch import Step


def feed(steps: Iterator[Step], tables: Tables) -> Iterator[Step]:
    """It runs while the device is at the last step's backward pass, so it must not wait for that.

    A collective queues behind that pass's. So a stage waits only for what was started a step earlier.
    """
    device = tables.device

    def copy(step: Step) -> Step:
        step = replace(step, lookups=tables.prepare(step.lookups))
        return (step.pin_memory() if device.type == "cuda" else step).to(device, non_blocking=True)

    def send_counts(step: Step) -> Step:
        return replace(step, sending=tables.send(step.lookups))

    def send_ids(step: Step) -> Step:
        return replace(step, sending=advance(step.sending))

    def receive_ids(step: Step) -> Step:
        return replace(step, sending={}, sent=advance(step.sending))

    if not tables.pipelined:
        return map(copy, steps)

    from torchrec.distributed.train_pipeline import StagedTrainPipeline
    from torchrec.distributed.train_pipeline.pipeline_stage import PipelineStage

    new_stream = torch.cuda.Stream if device.type == "cuda" else torch.Stream
    copying, sending = new_stream(device), new_stream(device)
    pipeline = StagedTrainPipeline(
        [
            PipelineStage(stage.__name__, stage, copying if stage is copy else sending)
            for stage in (copy, send_counts, send_ids, receive_ids)
        ],
        compute_stream=torch.cuda.current_stream(device) if device.type == "cuda" else torch.Stream(device),
    )
    return iter(lambda: pipeline.progress(steps), None)
