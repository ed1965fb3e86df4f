"""The lab's model, trained on a cluster while things befall it."""

from functools import partial

from rec_pipeline.launch.torchrun import run_ranks
from rec_pipeline.lifecycle.checkpoint import train
from rec_pipeline.storage import files
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.registry import open_pipeline

LONG = (
    *("compute.ranks=2", "compute.strategy=torchrec", "compute.sharding.pinned.item=row_wise"),
    *("train.batch_size=8", "train.epochs=8", "train.early_stopping.patience=null"),
)
"""304 steps, and a snapshot after every 38."""


class Training:
    def __init__(self, lab, bucket, *launcher):
        self._lab, self._launcher = lab, launcher
        self.store, self.shown = Store(f"{bucket}/store"), []

    def run(self, *settings, meanwhile=(), store=None):
        """`meanwhile` is a generator. It is advanced whenever the launcher polls."""
        store, plot = store or self.store, iter(meanwhile)
        project = self._lab.project(store, *LONG, *self._launcher, *settings)
        launch = partial(run_ranks, poll=lambda: next(plot, None), show=self.shown.append)
        return train(open_pipeline(project, store, launch), self._lab.dataset(store))

    def saved(self):
        """The step of the latest snapshot that both ranks have written."""
        manifests = [
            {file.uri.split("/")[-2] for file in files.list_files(f"{self.store.uri}/work/*/*/step-*/{name}")}
            for name in ("rank-0.json", "rank-1.json")
        ]
        return max((int(name.split("-")[1]) for name in set.intersection(*manifests)), default=0)

    def until_it_saves(self):
        before = self.saved()
        yield from until(lambda: self.saved() > before)

    def control_files(self):
        return [file.uri for file in files.list_files(self.store.uri) if "/_rec-" in file.uri]


def until(condition):
    while not condition():
        yield
