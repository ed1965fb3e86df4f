"""Importing a rank's libraries, which is most of the time of a short job."""

import gc
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_NOT_FOR_TORCHMETRICS = ("transformers", "matplotlib")
"""Fabric imports torchmetrics, which spends seconds on these if it finds them, for metrics we never use."""


def import_work(name: str) -> ModuleType:
    """The garbage collector pauses meanwhile, and afterwards passes over all that was imported."""
    modules: dict[str, Any] = sys.modules
    if name in modules:
        return modules[name]
    hidden = [
        library for library in _NOT_FOR_TORCHMETRICS if library not in modules and name.endswith(".train")
    ]
    gc.disable()
    modules.update(dict.fromkeys(hidden))
    try:
        return import_module(name)
    finally:
        for library in hidden:
            del modules[library]
        gc.freeze()
        gc.enable()
