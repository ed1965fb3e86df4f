"""`gc`: what the store no longer needs, and its removal."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from rec_pipeline.config.named import MODELS
from rec_pipeline.config.operations import RetentionSettings
from rec_pipeline.config.project import Project
from rec_pipeline.evaluation.outcomes.facts import OutcomesFacts
from rec_pipeline.lifecycle.erasure import erase
from rec_pipeline.lifecycle.published_lists import unscored
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.lifecycle.warm_start import passed_checkpoints, shape
from rec_pipeline.serving.rules import Rules
from rec_pipeline.storage import files
from rec_pipeline.storage.artifact import FORMAT, MANIFEST, Artifact, fingerprint, parse_stored
from rec_pipeline.storage.champion import PromotionLog
from rec_pipeline.storage.current import published
from rec_pipeline.storage.layout import KINDS, version_folder
from rec_pipeline.storage.lease import leased
from rec_pipeline.storage.store import Store
from rec_pipeline.training.facts import Lineage

log = logging.getLogger(__name__)

RETIRED = "retired"
"""The folder for the manifests of removed checkpoints. They record lineage, and do not count as artifacts."""

_UNFINISHED_GRACE = timedelta(days=1)
"""Unfinished work is kept at least this long, so that a stopped run can resume from it."""
_RECORD = "retention.json"
_FOR_EVER = RetentionSettings(keep_days=100_000, rollbacks=100_000)

Key = tuple[str, str]


@dataclass(frozen=True)
class Garbage:
    kind: str
    """The artifact's kind, or `unfinished`."""
    uri: str
    bytes: int


class _Recorded(RetentionSettings):
    format: int = FORMAT


def retention_in_force(store: Store, project: Project) -> RetentionSettings:
    """The retention settings. Unset keys come from the last run, so `gc --store` alone loses nothing.

    If the project names its events, an unset key is at least its default. If no run has left a record, as
    in a store of 0.1.0, `--store` alone keeps everything.
    """
    own, uri = project.retention, files.join(store.uri, _RECORD)
    try:
        recorded: RetentionSettings = parse_stored(_Recorded, files.read_bytes(uri), uri)
    except FileNotFoundError:
        recorded = own if project.data.events else _FOR_EVER
        if not project.data.events and "keep_days" not in own.model_fields_set:
            log.warning("No run has recorded its retention, so all is kept. Name the project file.")
    unset = {
        key: getattr(recorded, key) for key in RetentionSettings.model_fields.keys() - own.model_fields_set
    }
    if project.data.events:
        unset = {key: max(value, getattr(own, key)) for key, value in unset.items()}
    return own.model_copy(update=unset)


def record_retention(store: Store, project: Project) -> None:
    content = _Recorded(**dict(retention_in_force(store, project))).model_dump_json(indent=1).encode()
    if not files.create(uri := files.join(store.uri, _RECORD), content) and files.read_bytes(uri) != content:
        files.write(uri, content)


def find_garbage(pipeline: Pipeline, now: datetime | None = None) -> list[Garbage]:
    """Lists what `collect` would remove, without changing anything."""
    store, settings = pipeline.store, retention_in_force(pipeline.store, pipeline.project)
    stored = files.list_files(store.uri)
    now, keep = now or datetime.now(UTC), timedelta(days=settings.keep_days)
    work = [file.modified for file in stored if file.uri.startswith(files.join(store.uri, "work/"))]
    if max(work, default=0) > (now - _UNFINISHED_GRACE).timestamp():  # Resuming needs today's artifacts.
        keep = max(keep, _UNFINISHED_GRACE)
    artifacts = {(kind, one.version): one for kind in KINDS for one in store.all(kind)}
    young = [key for key, one in artifacts.items() if one.manifest.created > now - keep]
    kept = _with_inputs([*young, *_in_use(pipeline, settings, artifacts)], artifacts)
    # Lists carry all that scoring needs, so they do not hold their models in the store.
    kept |= {("recommendations", one.lists.version) for one in unscored(store, OutcomesFacts.latest(store))}
    garbage = [
        Garbage(one.kind, one.uri, sum(file.size for file in one.manifest.files.values()))
        for key, one in artifacts.items()
        if key not in kept
    ]
    too_old = (now - max(keep, _UNFINISHED_GRACE)).timestamp()
    for folder, own in _unfinished(store, stored, artifacts).items():
        if max(file.modified for file in own) < too_old:
            garbage.append(Garbage("unfinished", folder, sum(file.size for file in own)))
    return garbage


def collect(pipeline: Pipeline, now: datetime | None = None) -> list[Garbage]:
    """Removes the garbage and lists it, and erases the excluded users from the rest.

    It waits until nothing else is writing to the store.
    """
    store = pipeline.store
    with leased(store, "rec-pipeline gc", exclusive=True):
        excluded = Rules.in_force(store, pipeline.project, lenient=True).excluded
        garbage = find_garbage(pipeline, now)
        for one in garbage:
            _remove(store, one)
        erase(pipeline, excluded=excluded.hashes)
    return garbage


def _remove(store: Store, garbage: Garbage) -> None:
    if garbage.kind == "checkpoint" and (checkpoint := Artifact.find(garbage.uri)):
        retired = files.join(store.uri, RETIRED, garbage.kind, checkpoint.version, MANIFEST)
        files.create(retired, checkpoint.manifest.model_dump_json(indent=1).encode())
        files.remove(files.join(store.uri, "logs", checkpoint.version))
    files.remove(files.join(garbage.uri, MANIFEST))
    files.remove(garbage.uri)


def _in_use(pipeline: Pipeline, settings: RetentionSettings, artifacts: dict[Key, Artifact]) -> Iterator[Key]:
    """What serving and rollbacks need, and the next gate, warm start, ingestion, encoding and scoring."""
    store = pipeline.store
    standing = PromotionLog.read(store).standing[-1 - settings.rollbacks :]
    yield from (("bundle", entry.bundle) for entry in standing)
    yield "recommendations", published(store).get("version", "")  # They hold the rules in force.
    if (folder := store.uri.rpartition("/")[0]).endswith(f"/{MODELS}"):  # Others' lists may use this ranker.
        others = (Store(files.join(folder, name)) for name in files.list_names(folder))
        yield from (("bundle", published(other).get("ranker", "")) for other in others)
    # Keep the latest passed model of each shape, as a parent for warm starts.
    parents: dict[str, str] = {}
    for checkpoint in passed_checkpoints(store):
        parents.setdefault(
            fingerprint(shape(pipeline, checkpoint.settings), Lineage.of(checkpoint).split),
            checkpoint.version,
        )
    yield from (("checkpoint", version) for version in parents.values())
    for kind in ("events", "item_features", "outcomes"):
        yield from [key for key in artifacts if key[0] == kind][-1:]

    # Keep what was derived from the champions, so that a rerun of their dates reuses everything.
    bundles, checkpoints = {entry.bundle for entry in standing}, {entry.checkpoint for entry in standing}
    datasets = {_inputs(artifacts, "checkpoint", version).get("dataset") for version in checkpoints}
    evaluations = set()
    for key, one in reversed(artifacts.items()):
        inputs = one.inputs
        if one.kind == "evaluation" and inputs["checkpoint"] in checkpoints and inputs["dataset"] in datasets:
            evaluations.add(one.version)
            yield key
        of_champion = inputs.get("bundle") in bundles and inputs["dataset"] in datasets
        if of_champion or inputs.get("evaluation") in evaluations:
            yield key
        if one.kind == "parent" and inputs["dataset"] in datasets:
            yield key


def _inputs(artifacts: dict[Key, Artifact], kind: str, version: str) -> dict[str, str]:
    return artifacts[kind, version].inputs if (kind, version) in artifacts else {}


def _with_inputs(roots: list[Key], artifacts: dict[Key, Artifact]) -> set[Key]:
    """The roots and all their inputs, except warm-start parents: no ancestor could ever be removed."""
    kept: set[Key] = set()
    while roots:
        if (key := roots.pop()) not in kept:
            kept.add(key)
            inputs = _inputs(artifacts, *key)
            roots += [("source" if key[0] == "events" else role, version) for role, version in inputs.items()]
    return kept


def _unfinished(
    store: Store, stored: list[files.FileInfo], artifacts: dict[Key, Artifact]
) -> dict[str, list[files.FileInfo]]:
    """The files of snapshots, and of attempts that no manifest names, by folder."""
    folders = defaultdict(list)
    for file in stored:
        if folder := version_folder(name := file.uri.removeprefix(f"{store.uri}/")):
            attempt, _, rest = name.removeprefix(f"{folder}/").partition("/")
            finished = artifacts.get((folder.partition("/")[0], folder.rpartition("/")[2]))
            if folder.startswith("work/"):
                folders[files.join(store.uri, folder)].append(file)
            elif rest and not (finished and attempt == finished.manifest.folder):
                folders[files.join(store.uri, folder, attempt)].append(file)
    return folders
