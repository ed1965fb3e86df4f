"""The code location that `workspace.yaml` names. Loading it imports no torch."""

from rec_pipeline_assets.graph import build_definitions
from rec_pipeline_resources.project import ProjectResource

defs = build_definitions(ProjectResource.from_environment())
