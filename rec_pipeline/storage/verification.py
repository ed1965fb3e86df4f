"""Checking every file of a store against its checksum."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from rec_pipeline import progress
from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import MANIFEST, Artifact, Checksum
from rec_pipeline.storage.champion import PromotionLog
from rec_pipeline.storage.current import outdated_lists
from rec_pipeline.storage.snapshot import ShardedSnapshot, damage
from rec_pipeline.storage.store import Store


@dataclass
class Verification:
    artifacts: int = 0
    snapshots: int = 0
    """Complete snapshots of unfinished training."""
    files: int = 0
    bytes: int = 0
    problems: list[str] = field(default_factory=list)


def verify(store: Store) -> Verification:
    """Checks the files that manifests list. Nothing reads the others, such as an interrupted run's."""
    stored = [file.uri for file in files.list_files(store.uri)]
    if not stored:
        raise InputError(f"There is no store at {store.uri}.")
    result = Verification()
    expected: dict[str, Checksum] = {}
    for uri in stored:
        try:
            expected |= _listed_by(uri, store, result)
        except PipelineError as error:
            result.problems.append(str(error))
    result.files, result.bytes = len(expected), sum(checksum.size for checksum in expected.values())
    with ThreadPoolExecutor(8) as pool:
        for done, problem in enumerate(pool.map(damage, expected, expected.values()), 1):
            result.problems += [problem] if problem else []
            progress.report("Verifying", done, len(expected))
    result.problems += _promotion_problems(store)
    return result


def _listed_by(uri: str, store: Store, result: Verification) -> Mapping[str, Checksum]:
    """The files that `uri` lists, if it is an artifact's manifest or a snapshot's first rank manifest."""
    folder, _, name = uri.rpartition("/")
    if name == MANIFEST and folder.removeprefix(store.uri).count("/") == 2:
        artifact = Artifact.open(folder)
        result.artifacts += 1
        if not artifact.version == artifact.manifest.recipe.version == folder.rpartition("/")[2]:
            result.problems.append(f"{uri} does not match its version")
        return {artifact.file(name): checksum for name, checksum in artifact.manifest.files.items()}
    if name == "rank-0.json" and (snapshot := ShardedSnapshot.find(folder)):
        result.snapshots += 1
        return {snapshot.file(name): checksum for name, checksum in snapshot.files.items()}
    return {}


def _promotion_problems(store: Store) -> Iterator[str]:
    try:
        for champion in PromotionLog.read(store).entries[-1:]:
            if not store.find("bundle", champion.bundle):
                yield f"{store.location('bundle', champion.bundle)} is missing, and it is the champion"
        yield from filter(None, [outdated_lists(store)])
    except PipelineError as error:
        yield str(error)
