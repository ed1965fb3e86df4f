"""A project as a Dagster component, which `dg` lists and scaffolds."""

import os
from pathlib import Path

import dagster as dg
import yaml
from pydantic import BaseModel, Field

from rec_pipeline.config.loading import PROJECT_FILE
from rec_pipeline_assets.graph import build_definitions

_KEY_PREFIX = "Goes before every asset key and name. Each project in a code location needs its own."
_UPSTREAM = "The keys of the assets that write the source files, such as `warehouse/orders`."
_STARTER = {"store": "store", "data": {"events": "events"}}
_STARTER_NOTE = "# Paths start at this folder. `rec-pipeline init --events URI` writes a fuller file.\n"


class _Options(BaseModel):
    file: str | None = Field(default=None, description="The project file. Without it, one is started.")
    key_prefix: str | None = Field(
        default=None, description="By default, the name of the component's folder."
    )
    upstream: list[str] | None = Field(default=None, description=_UPSTREAM)


class _Scaffolder(dg.Scaffolder[_Options]):
    @classmethod
    def get_scaffold_params(cls) -> type[_Options]:
        return _Options

    def scaffold(self, request: dg.ScaffoldRequest[_Options]) -> None:
        options, folder = (
            request.params,
            request.target_path.parent if request.append else request.target_path,
        )
        file = Path(options.file).expanduser().absolute() if options.file else folder / PROJECT_FILE
        if not options.file and not file.exists():
            file.write_text(_STARTER_NOTE + yaml.safe_dump(_STARTER, sort_keys=False))
        attributes = {
            "file": os.path.relpath(file, folder),
            "key_prefix": options.key_prefix or folder.name,
            "upstream": options.upstream or [],
        }
        dg.scaffold_component(request, attributes)


@dg.scaffold_with(_Scaffolder)
class RecPipelineComponent(dg.Component, dg.Model, dg.Resolvable):
    """A rec-pipeline project: from an event log to nightly recommendations."""

    file: str = Field(description="The project file. A relative path starts at the component's folder.")
    key_prefix: str | None = Field(default=None, description=_KEY_PREFIX)
    upstream: list[str] = Field(default=[], description=_UPSTREAM)

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        folder = context.path if context.path.is_dir() else context.path.parent
        return build_definitions(folder / Path(self.file).expanduser(), self.key_prefix, self.upstream)
