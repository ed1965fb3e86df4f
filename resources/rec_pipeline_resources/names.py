"""What one project's definitions are called in a code location."""

import re
from dataclasses import dataclass

import dagster as dg


@dataclass(frozen=True)
class Names:
    key_prefix: tuple[str, ...] = ()
    shared: bool = False
    """Whether the code location has other definitions too, whose names ours must not take."""

    def of(self, name: str) -> str:
        """The name of a job, schedule, sensor, resource or group."""
        return re.sub(r"\W", "_", "_".join([*self.key_prefix, "rec", name])) if self.shared else name

    def key(self, model: str, name: str) -> dg.AssetKey:
        """`PREFIX/MODEL/NAME`. A project without named models has no `MODEL`."""
        return dg.AssetKey([*self.key_prefix, *filter(None, [model]), name])

    def model_of(self, key: dg.AssetKey) -> str:
        return "".join(key.path[len(self.key_prefix) : -1])
