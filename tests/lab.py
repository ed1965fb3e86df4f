"""The lab's settings and results, with the strategies that it trains under."""

from rec_pipeline.testing.lab import ONLY_LAST_VALIDATED, PLAIN_SGD, TINY, Trained, assert_same_weights

__all__ = ["ONLY_LAST_VALIDATED", "PLAIN_SGD", "TINY", "Trained", "assert_same_weights"]

STEPS_PER_EPOCH = 5


def zero(stage, ranks=2):
    return (f"compute.ranks={ranks}", "compute.strategy=deepspeed", f"compute.deepspeed.stage={stage}")


STRATEGIES = {
    "single": ("compute.strategy=single",),
    "ddp": ("compute.ranks=2", "compute.strategy=ddp"),
    "torchrec": ("compute.ranks=2", "compute.strategy=torchrec", "compute.sharding.pinned.item=row_wise"),
    "zero1": zero(1),
    "zero2": zero(2),
    "zero3": zero(3),
    "zero2-offload": (*zero(2), "compute.deepspeed.offload_optimizer=true"),
    "zero3-offload": (*zero(3), "compute.deepspeed.offload_optimizer=true"),
}
