"""The code location that `workspace.yaml` names. Loading it imports no torch."""

from rec_pipeline_assets.graph import assemble
from rec_pipeline_resources.project import ProjectResource

defs = assemble(ProjectResource.from_environment())
