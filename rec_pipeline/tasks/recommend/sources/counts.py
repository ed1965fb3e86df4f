"""The counted sources as they are stored: a folder for each cut, with a file for each source."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
from safetensors.numpy import load, save

from rec_pipeline.data.sequences import DAY, as_date
from rec_pipeline.errors import InputError
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet, write_parquet
from rec_pipeline.tasks.recommend.sources.base import Source
from rec_pipeline.tasks.recommend.sources.by_position import ByPosition
from rec_pipeline.tasks.recommend.sources.counted import Arrays, CountedSource, Cut
from rec_pipeline.tasks.recommend.sources.registry import plugin_versions, source_class
from rec_pipeline.tasks.recommend.sources.together import Together
from rec_pipeline.tasks.recommend.sources.trending import Trending


@dataclass(frozen=True)
class Counts:
    cut: Cut
    items: pa.Table
    """The `item_id` of all that can be listed at the cut. At a dataset's end, as `bundled_items` has them."""
    sources: dict[str, CountedSource]

    @classmethod
    def load(cls, artifact: Artifact, time: int, names: Iterable[str]) -> Self:
        """From a `sources` artifact or a bundle. `trending` fills every list, so it is always loaded."""
        cut_file, items_file, *others = file_names(time, wanted := _counted(names))
        cut = Cut.model_validate_json(artifact.read(cut_file))
        if obstacle := outdated(cut.plugins, wanted):
            raise InputError(f"{artifact.uri} cannot be used. {obstacle}")
        sources = {
            name: source_class(name)(cut, load(artifact.read(file)))
            for name, file in zip(wanted, others, strict=True)
        }
        return cls(cut, read_parquet(artifact, items_file).combine_chunks(), sources)

    @property
    def for_policy(self) -> Mapping[str, Source]:
        """The sources, for histories with their real times."""
        if not self.cut.by_position:
            return self.sources
        return {name: ByPosition(source, self.cut.time) for name, source in self.sources.items()}

    @property
    def trending(self) -> Trending:
        source = self.sources[Trending.name]
        assert isinstance(source, Trending)
        return source


def outdated(stored: Mapping[str, str], names: Iterable[str]) -> str | None:
    """Why counts that these versions of plug-ins made are of no use to the installed sources, if so."""
    for name, version in plugin_versions(names).items():
        if stored.get(name) != version:
            return (
                f"Version {stored.get(name)} of the source {name!r} made the counts, and version {version} "
                "is installed. Install the former, or run the pipeline to count anew."
            )
    return None


def load_together(artifact: Artifact, time: int) -> Together | None:
    """Only the lists for an item need it, so it is loaded apart."""
    cut_file, _, file, _ = file_names(time, [Together.name])
    if not artifact.names(file):
        return None
    return Together(Cut.model_validate_json(artifact.read(cut_file)), load(artifact.read(file)))


def write_cut(draft: Draft, cut: Cut, items: pa.Table) -> None:
    cut_file, items_file, *_ = file_names(cut.time, [])
    draft.write(cut_file, cut.model_dump_json(indent=1).encode())
    write_parquet(draft, items_file, items)


def write_source(draft: Draft, cut: Cut, name: str, arrays: Arrays) -> None:
    draft.write(_file_name(cut.time, f"{name}.safetensors"), save(dict(arrays)))


def file_names(time: int, names: Iterable[str]) -> tuple[str, ...]:
    own = ("cut.json", "items.parquet", *(f"{name}.safetensors" for name in _counted(names)))
    return tuple(_file_name(time, name) for name in own)


def _file_name(time: int, name: str) -> str:
    return f"counts/{as_date(time // DAY)}/{name}"


def _counted(names: Iterable[str]) -> list[str]:
    return sorted({Trending.name, *names} - {"model"})
