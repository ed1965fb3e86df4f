"""Asset templates. Each model of a project gets its own asset from each template."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from inspect import getdoc, signature
from typing import Any

import dagster as dg

from rec_pipeline.storage.artifact import Artifact
from rec_pipeline_assets.step import applying_rules
from rec_pipeline_resources.names import Names
from rec_pipeline_resources.store import ARTIFACTS, PROJECT


@dataclass(frozen=True, eq=False)
class Template:
    function: Callable[..., Any]
    group: str
    checks: Sequence[Mapping[str, Any]]
    options: Mapping[str, Any]

    def of(self, names: Names, model: str, **more: Any) -> dg.AssetsDefinition:
        """Builds the model's asset. Each `Artifact` parameter takes the model's asset of that name."""
        key, parameters = names.key(model, self.function.__name__), signature(self.function).parameters
        inputs = [name for name, parameter in parameters.items() if parameter.annotation is Artifact]
        config = parameters["config"].annotation if "config" in parameters else None

        # Dagster binds a resource by the parameter's name, and the name of ours varies with the prefix.
        def compute(context: dg.AssetExecutionContext, **given: Any) -> Iterator[Any]:
            if config:
                given["config"] = config(**context.op_execution_context.op_config)
            result = self.function(context, store=getattr(context.resources, names.of(PROJECT)), **given)
            yield from result if isinstance(result, Iterator) else [result]

        return dg.asset(
            key=key,
            description=getdoc(self.function),
            group_name=names.of(model or self.group),
            ins={name: dg.AssetIn(names.key(model, name), dagster_type=Artifact) for name in inputs},
            config_schema=config and config.to_config_schema().as_field(),
            required_resource_keys={names.of(PROJECT)},
            io_manager_key=names.of(ARTIFACTS),
            check_specs=[dg.AssetCheckSpec(asset=key, **check) for check in self.checks],
            hooks={applying_rules(names.of(PROJECT))},
            **self.options,
            **more,
        )(compute)


def model_asset(
    group: str, checks: Sequence[Mapping[str, Any]] = (), **options: Any
) -> Callable[[Callable[..., Any]], Template]:
    """`checks` are arguments of `AssetCheckSpec`, and `options` those of `asset`."""
    return lambda function: Template(function, group, checks, options)
