"""Asset templates. Each model of a project gets its own asset from each template."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any

import dagster as dg

from rec_pipeline.storage.artifact import Artifact
from rec_pipeline_assets.step import apply_rules
from rec_pipeline_resources.project import asset_key


@dataclass(frozen=True)
class Template:
    function: Callable[..., Any]
    group: str
    checks: Sequence[Mapping[str, Any]]
    options: Mapping[str, Any]

    def of(self, model: str, **more: Any) -> dg.AssetsDefinition:
        """Builds the model's asset. Each `Artifact` parameter takes the model's asset of that name."""
        key, parameters = asset_key(model, self.function.__name__), signature(self.function).parameters
        inputs = [name for name, parameter in parameters.items() if parameter.annotation is Artifact]
        return dg.asset(
            key=key,
            group_name=model or self.group,
            ins={name: dg.AssetIn(asset_key(model, name)) for name in inputs},
            check_specs=[dg.AssetCheckSpec(asset=key, **check) for check in self.checks],
            hooks={apply_rules},
            **self.options,
            **more,
        )(self.function)


def model_asset(
    group: str, checks: Sequence[Mapping[str, Any]] = (), **options: Any
) -> Callable[[Callable[..., Any]], Template]:
    """`checks` are arguments of `AssetCheckSpec`, and `options` those of `asset`."""
    return lambda function: Template(function, group, checks, options)
