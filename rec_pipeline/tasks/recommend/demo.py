"""The demo: a small model on the synthetic shop."""

from rec_pipeline.config.gpus import gpu_count
from rec_pipeline.data.synthetic_shop import FIRST_DAY, write_shop

DEMO_STORE = "demo-store"


def prepare_demo(store: str) -> list[str]:
    """Writes the shop into the store unless it is there, and gives the overrides that run on it."""
    events, items = write_shop(store, users=2000, lively=True)
    return [
        f"data.events={events}",
        f"data.items={items}",
        f"data.first_date={FIRST_DAY}",
        "split.validation_days=21",
        "split.test_days=7",
        "model.width=32",
        "model.blocks=1",
        "model.length=32",
        "train.epochs=12",
        "compute.ranks=2",
        f"compute.device={'cuda' if gpu_count() >= 2 else 'cpu'}",
    ]
