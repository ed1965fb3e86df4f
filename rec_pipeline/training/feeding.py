"""Copying batches to the device. With pipelined tables, the next batches are prefetched."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from rec_pipeline.tables.base import Tables
from rec_pipeline.training.batch import Step


def feed(steps: Iterator[Step], tables: Tables) -> Iterator[Step]:
    def copy(step: Step) -> Step:
        return step.to(tables.device, non_blocking=True)

    def send(step: Step) -> Step:
        return replace(step, sent=tables.send(step.lookups))

    if not tables.pipelined:
        return map(copy, steps)

    from torchrec.distributed.train_pipeline import StagedTrainPipeline
    from torchrec.distributed.train_pipeline.pipeline_stage import PipelineStage

    device = tables.device
    new_stream = torch.cuda.Stream if device.type == "cuda" else torch.Stream
    pipeline = StagedTrainPipeline(
        [PipelineStage("copy", copy, new_stream(device)), PipelineStage("send", send, new_stream(device))],
        compute_stream=torch.cuda.current_stream(device) if device.type == "cuda" else torch.Stream(device),
    )
    return iter(lambda: pipeline.progress(steps), None)
