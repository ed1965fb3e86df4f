"""Where a project's settings come from, and how a run's config changes that."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import dagster as dg

from rec_pipeline.config.loading import PROJECT_FILE, load_models, load_project
from rec_pipeline.config.project import Project
from rec_pipeline.tasks.recommend.demo import DEMO_STORE, prepare_demo

RUN_CONFIG = {
    "overrides": dg.Field([str], default_value=[], description="Settings as `key=value`, as for `--set`."),
    "preset": dg.Field(dg.Noneable(str), is_required=False, description="A recipe, as for `--preset`."),
    "file": dg.Field(dg.Noneable(str), is_required=False, description="Another project file, as for `-c`."),
}


@dataclass(frozen=True)
class ProjectResource:
    file: str | None = None
    preset: str | None = None
    overrides: Sequence[str] = ()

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

    def model(self, name: str, *overrides: str) -> Project:
        return load_project(self.file, self.preset, [*self.overrides, *overrides], name)

    def for_run(self, config: Mapping[str, Any]) -> "ProjectResource":
        """A run's config goes on top of this project, unless it has a `file` of its own, even a null one."""
        base = ProjectResource(config["file"]) if "file" in config else self
        return ProjectResource(
            base.file, config.get("preset") or base.preset, [*base.overrides, *config["overrides"]]
        )
