"""How texts are to be encoded, and what is remembered of those that have been."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from rec_pipeline.storage.artifact import fingerprint
from rec_pipeline.tasks.recommend.features.backbone import Backbone

PENDING = "pending.parquet"
"""In an attempt's folder while its ranks work: the `text` that no earlier artifact has."""


class Encoding(BaseModel):
    backbone: Backbone
    output: Literal["mean", "first", "tokens"]
    """The pooled last states or, for a tower that trains, only the tokens."""
    max_tokens: int
    layers: int | None = None
    instruction: str = ""

    @property
    def digest(self) -> str:
        """The same wherever the model lies."""
        return fingerprint(self.backbone.revision, self.model_dump(exclude={"backbone"}))

    @property
    def schema(self) -> pa.Schema:
        values = pa.int32() if self.output == "tokens" else pa.float32()
        return pa.schema({"key": pa.binary(16), "encoded": pa.large_list(values)})


def keys_of(texts: Sequence[str]) -> pa.Array:
    return pa.array(
        [hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts], pa.binary(16)
    )


def recall(keys: pa.Array, sources: Iterable[pa.Table], encoding: Encoding) -> pa.Table:
    """The first row that `sources` have for each of the distinct keys. No more are read than needed."""
    found, sources = [encoding.schema.empty_table()], iter(sources)
    while len(keys) and (source := next(sources, None)) is not None:
        found.append(source.filter(pc.is_in(source["key"], keys)).cast(encoding.schema))
        keys = keys.filter(pc.invert(pc.is_in(keys, source["key"].combine_chunks())))
    return pa.concat_tables(found)
