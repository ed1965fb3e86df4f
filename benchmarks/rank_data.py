"""What one rank spends on a step's data, among 1 to 64 ranks with 1,024 users each.

    python -m benchmarks.rank_data FOLDER [--users 600000]

The log is synthetic. The ranks are simulated: each in turn reads, shuffles and collates whole epochs in this
process, which it can as that takes no other rank. The time is the CPU's, over all threads. A figure is
the median of three rounds, for the slowest of the first, the middle and the last rank.
"""

import argparse
import time
from pathlib import Path
from statistics import median

from benchmarks.command import REPEATS, show
from benchmarks.synthetic_log import LAST_DAY, write_log
from rec_pipeline.config.loading import load_project
from rec_pipeline.config.project import Project
from rec_pipeline.data.events import ingest
from rec_pipeline.data.lanes import Position
from rec_pipeline.data.shards import Shards
from rec_pipeline.data.stream import BatchStream
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.parquet import read_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.dataset.build import build_dataset
from rec_pipeline.tasks.recommend.sources.network.collate import Collate
from rec_pipeline.tasks.recommend.sources.network.negatives import Negatives
from rec_pipeline.tasks.recommend.sources.network.spec import NetworkSpec

USERS_A_RANK, EVENTS_A_USER, ITEMS, LEAST_STEPS = 1024, 25, 100_000, 100
RANKS = (1, 8, 64)


def milliseconds_a_step(project: Project, dataset: Artifact, rank: int, ranks: int) -> float:
    """For each 1,024 users, so that an epoch's short last batch does not flatter many ranks."""
    counts = read_parquet(dataset, "items.parquet", ["train_events"])["train_events"].to_numpy()
    collate = Collate(
        NetworkSpec(model=project.model), project.train, Negatives(project.model.loss, counts), rank, ranks
    )
    shards, size = Shards(dataset, "train"), USERS_A_RANK * ranks
    epochs = -(-LEAST_STEPS * size // shards.rows)
    stream = BatchStream(
        shards, size, 0, collate, Position(), epochs, rank=rank, ranks=ranks, cost=lambda rows: rows.lengths
    )
    start = time.process_time()
    for _ in stream:
        pass
    return 1000 * (time.process_time() - start) * size / (epochs * shards.rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measures a rank's work on data among more and more ranks.")
    parser.add_argument("folder", type=Path, help="for the synthetic log and the store")
    parser.add_argument("--users", type=int, default=600_000)
    arguments = parser.parse_args()
    log, store = arguments.folder.absolute() / "log", Store(str(arguments.folder.absolute() / "store"))
    write_log(log, EVENTS_A_USER * arguments.users, arguments.users, ITEMS)
    settings = load_project(
        overrides=[f"data.events={log}", f"store={store.uri}", "split.kind=leave_one_out"]
    )
    built = build_dataset(store, ingest(store, settings.data), LAST_DAY, settings.data, settings.split)
    chosen = [(rank, ranks) for ranks in RANKS for rank in {0, ranks // 2, ranks - 1}]
    rounds = [{one: milliseconds_a_step(settings, built, *one) for one in chosen} for _ in range(REPEATS)]
    slowest = {
        ranks: max(median(times[one] for times in rounds) for one in chosen if one[1] == ranks)
        for ranks in RANKS
    }
    for count, own in slowest.items():
        show(ranks=count, milliseconds_a_step=round(own, 2), times_one_rank=round(own / slowest[1], 2))
