"""The project's settings, as a Dagster resource."""

import os
import shlex
from pathlib import Path
from typing import Self

import dagster as dg
from pydantic import Field

from rec_pipeline.config.loading import PROJECT_FILE, load_models, load_project
from rec_pipeline.config.project import Project
from rec_pipeline.tasks.recommend.demo import DEMO_STORE, prepare_demo


class ProjectResource(dg.ConfigurableResource):
    """Says where the settings come from. A run can change any of this in its run config."""

    file: str | None = Field(default=None, description="The project file, as for `-c`.")
    preset: str | None = Field(default=None, description="A shipped recipe, as for `--preset`.")
    overrides: list[str] = Field(default=[], description="Settings as `key=value`, as for `--set`.")

    @classmethod
    def from_environment(cls) -> Self:
        """Reads `REC_PIPELINE_FILE`, `_PRESET` and `_SET`. Without them, uses `pipeline.yaml` or the demo."""
        file, preset = os.environ.get("REC_PIPELINE_FILE"), os.environ.get("REC_PIPELINE_PRESET")
        overrides = shlex.split(os.environ.get("REC_PIPELINE_SET", ""))
        if not file and not any(override.startswith("data.events=") for override in overrides):
            if Path(PROJECT_FILE).exists():
                file = PROJECT_FILE
            elif not preset and not overrides:
                store = str(Path(DEMO_STORE).absolute())
                overrides = [f"store={store}", *prepare_demo(store)]
        return cls(
            file=str(Path(file).absolute()) if file else None, preset=preset or None, overrides=overrides
        )

    def to_environment(self) -> dict[str, str]:
        return {
            "REC_PIPELINE_FILE": self.file or "",
            "REC_PIPELINE_PRESET": self.preset or "",
            "REC_PIPELINE_SET": shlex.join(self.overrides),
        }

    def shared(self) -> Project:
        return load_project(self.file, self.preset, self.overrides)

    def models(self) -> dict[str, Project]:
        return load_models(self.file, self.preset, self.overrides)

    def for_asset(self, context: dg.AssetExecutionContext, *more_overrides: str) -> Project:
        """The settings of the model that the asset belongs to."""
        return load_project(
            self.file, self.preset, [*self.overrides, *more_overrides], model_of(context.assets_def.key)
        )


def asset_key(model: str, name: str) -> dg.AssetKey:
    """`MODEL/NAME`, or only the name in a project without named models."""
    return dg.AssetKey([model, name] if model else [name])


def model_of(key: dg.AssetKey) -> str:
    return "".join(key.path[:-1])
