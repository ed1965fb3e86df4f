"""Plug-ins for the tests: the example's source, and an encoder. `docs/python.md` shows the encoder."""

import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from rec_pipeline.config.plugins import installed
from tests import readme

ENTRY_POINTS = """
[rec_pipeline.sources]
replenishment = replenishment:Replenishment
[rec_pipeline.encoders]
decay = my_encoders:Decay
"""


def write_package(folder: Path, entry_points=ENTRY_POINTS, name="shop_plugins"):
    """What pip would leave in site-packages."""
    (info := folder / f"{name}-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(entry_points)
    source = readme.ROOT / "examples/dagster_project/src/my_shop/replenishment.py"
    (folder / source.name).write_text(source.read_text())
    [encoder] = [code for code in readme.blocks("python", "docs/python.md") if "class Decay(" in code]
    (folder / "my_encoders.py").write_text(encoder)
    return folder


@contextmanager
def installing(folder):
    """For this process, and those that it starts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", str(folder), prepend=":")
        installed.cache_clear()
        try:
            yield
        finally:
            installed.cache_clear()
            for module in ("replenishment", "my_encoders"):
                sys.modules.pop(module, None)
