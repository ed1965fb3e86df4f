"""The store as a Dagster resource, and the passing of its artifacts from asset to asset."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

import dagster as dg

from rec_pipeline.errors import PipelineError
from rec_pipeline.lifecycle.erasure import writing_to
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.registry import open_pipeline, open_pipelines
from rec_pipeline_resources.launcher import launch
from rec_pipeline_resources.lists import Lists
from rec_pipeline_resources.liveness import alive
from rec_pipeline_resources.names import Names
from rec_pipeline_resources.project import RUN_CONFIG, ProjectResource

PROJECT, ARTIFACTS = "project", "artifacts"
"""The two resources, as `Names.of` takes them."""

_RECENT_MATERIALIZATIONS = 50


def resources(project: ProjectResource, names: Names) -> dict[str, object]:
    @dg.resource(config_schema=RUN_CONFIG, description="The project's settings and its store.")
    def store(context: dg.InitResourceContext) -> Iterator[StoreResource]:
        with ExitStack() as held:
            if context.instance and context.run:
                held.enter_context(alive(context.instance, context.run.run_id))
            yield StoreResource(project.for_run(context.resource_config), names, held)

    return {names.of(PROJECT): store, names.of(ARTIFACTS): ArtifactReferences()}


@dataclass
class StoreResource:
    """Every asset uses it, so it lasts as long as the run's process."""

    project: ProjectResource
    names: Names
    _held: ExitStack
    _leased: bool = False

    def model(self, context: dg.AssetExecutionContext) -> str:
        return self.names.model_of(context.assets_def.key)

    def pipeline(self, context: dg.AssetExecutionContext, *overrides: str) -> Pipeline:
        """The pipeline of the asset's model. The first call leases the stores of all models."""
        ranks = partial(launch, context)
        if not self._leased:
            pipelines = open_pipelines(self.project.models(), ranks)
            self._held.enter_context(writing_to(pipelines, f"the run {context.run.run_id}"))
            self._leased = True
        return open_pipeline(self.project.model(self.model(context), *overrides), launch=ranks)

    def of_model(self, context: dg.AssetExecutionContext, model: str, name: str) -> Artifact:
        """Another model's asset of the same date."""
        return _find(context.instance, context.run.run_id, self.names.key(model, name), context.partition_key)


class ArtifactReferences(dg.IOManager):
    """An asset's value is a reference. The artifact is in the store already, and its URI in the metadata."""

    def handle_output(self, context: dg.OutputContext, artifact: Artifact) -> None:
        context.add_output_metadata({"uri": dg.MetadataValue.path(artifact.uri)})

    def load_input(self, context: dg.InputContext) -> Artifact | Lists:
        """`recommendations` arrive as `Lists`: the date's for a reader of one date, else the served ones."""
        dates = context.asset_partition_keys if context.has_asset_partitions else []
        is_dated = len(dates) == 1
        run_id = None
        with suppress(dg.DagsterInvariantViolationError):  # `load_asset_value` has no run.
            run_id = context.step_context.run_id
        place = (context.instance, run_id, context.asset_key, dates[0] if is_dated else None)
        if context.asset_key.path[-1] != "recommendations":
            return _find(*place)
        store = _uri(*place).rsplit("/", 2)[0]  # The served lists outlive the artifact that `gc` may remove.
        try:
            return Lists.of(Store(store), _find(*place)) if is_dated else Lists.served_by(store)
        except PipelineError as error:
            raise dg.Failure(str(error)) from error


def last_materialization(
    instance: dg.DagsterInstance, run_id: str | None, key: dg.AssetKey, partition: str | None
) -> dg.AssetMaterialization | None:
    """That of this run, or else the latest. Other runs may work on the same date."""
    wanted = dg.AssetRecordsFilter(asset_key=key, asset_partitions=[partition] if partition else None)
    records = instance.fetch_materializations(wanted, _RECENT_MATERIALIZATIONS).records
    ours = [record for record in records if record.run_id == run_id]
    return (ours or records)[0].asset_materialization if records else None


def _uri(instance: dg.DagsterInstance, run_id: str | None, key: dg.AssetKey, partition: str | None) -> str:
    if not (materialization := last_materialization(instance, run_id, key, partition)):
        raise dg.Failure(
            f"Materialize {key.to_user_string()}{f' for {partition}' if partition else ''} first."
        )
    return str(materialization.metadata["uri"].value)


def _find(
    instance: dg.DagsterInstance, run_id: str | None, key: dg.AssetKey, partition: str | None
) -> Artifact:
    try:
        return Artifact.open(_uri(instance, run_id, key, partition))
    except PipelineError as error:
        raise dg.Failure(f"{error} Materialize {key.to_user_string()} again.") from error
