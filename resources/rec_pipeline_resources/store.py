"""The store as a Dagster resource, and the passing of its artifacts from asset to asset."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

import dagster as dg
from pydantic import PrivateAttr

from rec_pipeline.errors import PipelineError
from rec_pipeline.lifecycle.erasure import writing_to
from rec_pipeline.lifecycle.task import Pipeline
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tasks.registry import open_pipeline, open_pipelines
from rec_pipeline_resources.launcher import LauncherResource
from rec_pipeline_resources.liveness import alive
from rec_pipeline_resources.project import ProjectResource, asset_key

_RECENT_MATERIALIZATIONS = 50


class StoreResource(dg.ConfigurableResource):
    project: dg.ResourceDependency[ProjectResource]
    launcher: dg.ResourceDependency[LauncherResource]
    _leases: ExitStack = PrivateAttr()
    _leased: bool = PrivateAttr(False)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        """Holds the liveness lock and the leases. Every asset uses the store, so this spans the whole run."""
        with ExitStack() as self._leases:
            if context.instance and context.run:
                self._leases.enter_context(alive(context.instance, context.run.run_id))
            yield self

    def pipelines(self, context: dg.AssetExecutionContext) -> dict[str, Pipeline]:
        """The pipelines of all the project's models, by name."""
        return open_pipelines(self.project.models(), self.launcher.for_asset(context))

    def pipeline(self, context: dg.AssetExecutionContext, *overrides: str) -> Pipeline:
        """The pipeline of the asset's model. The first call leases the stores until the run ends."""
        if not self._leased:
            self._leases.enter_context(writing_to(self.pipelines(context), f"the run {context.run.run_id}"))
            self._leased = True
        return open_pipeline(
            self.project.for_asset(context, *overrides), launch=self.launcher.for_asset(context)
        )

    def of_model(self, context: dg.AssetExecutionContext, model: str, name: str) -> Artifact:
        """Another model's asset of the same date."""
        return _find(context.instance, context.run.run_id, asset_key(model, name), context.partition_key)


class ArtifactReferences(dg.ConfigurableIOManager):
    """An asset's value is a reference. The artifact is in the store already, and its URI in the metadata."""

    def handle_output(self, context: dg.OutputContext, artifact: Artifact) -> None:
        context.add_output_metadata({"uri": dg.MetadataValue.path(artifact.uri)})

    def load_input(self, context: dg.InputContext) -> Artifact:
        partition = context.asset_partition_key if context.has_asset_partitions else None
        return _find(context.instance, context.step_context.run_id, context.asset_key, partition)


def _find(instance: dg.DagsterInstance, run_id: str, key: dg.AssetKey, partition: str | None) -> Artifact:
    """The artifact that this run materialized, or else the latest. Other runs may work on the same date."""
    name = key.to_user_string()
    wanted = dg.AssetRecordsFilter(asset_key=key, asset_partitions=[partition] if partition else None)
    records = instance.fetch_materializations(wanted, _RECENT_MATERIALIZATIONS).records
    ours = [record for record in records if record.run_id == run_id]
    if not records or not (materialization := (ours or records)[0].asset_materialization):
        raise dg.Failure(f"Materialize {name}{f' for {partition}' if partition else ''} first.")
    try:
        return Artifact.open(str(materialization.metadata["uri"].value))
    except PipelineError as error:
        raise dg.Failure(f"{error} Materialize {name} again.") from error
