"""rec-pipeline in Dagster. These three names are public; see docs/dagster.md."""

from rec_pipeline_assets.component import RecPipelineComponent
from rec_pipeline_assets.graph import build_definitions
from rec_pipeline_resources.lists import Lists

__all__ = ["Lists", "RecPipelineComponent", "build_definitions"]
