"""The code location that `workspace.yaml` names. Loading it imports no torch."""

from assets.graph import build_definitions
from resources.project import ProjectResource

defs = build_definitions(ProjectResource.from_environment())
