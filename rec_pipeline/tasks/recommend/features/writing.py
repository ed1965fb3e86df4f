"""From the catalogue's attributes and encoded texts to the files of `item_features`."""

import logging

import numpy as np
import pyarrow as pa
from safetensors.numpy import save_file

from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.summary import BadRow
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import write_parquet
from rec_pipeline.tasks.recommend.facts import CatalogueFeatureFacts
from rec_pipeline.tasks.recommend.features.attributes import Attributes
from rec_pipeline.tasks.recommend.features.scaling import standardize, whiten
from rec_pipeline.tasks.recommend.features.stored import DENSE, ITEMS, TEXTS
from rec_pipeline.tasks.recommend.features.texts import keys_of

log = logging.getLogger(__name__)


def write_features(draft: Draft, attributes: Attributes, encoded: pa.Table | None) -> CatalogueFeatureFacts:
    """`encoded` has the texts' tokens or vectors; tokens for the empty text too."""
    if len(rejects := attributes.rejects):
        first = BadRow(**rejects[:1].to_pylist()[0])
        log.warning("%d rows of the catalogue give no features. The first: %s", len(rejects), first)
    has_text = np.array(list(map(bool, attributes.texts)))
    columns = {
        "item_id": pa.concat_arrays([attributes.ids, pa.nulls(1, attributes.ids.type)]),
        "categories": pa.array([*attributes.categories, []], pa.large_list(pa.int32())),
    }
    vectors = list(attributes.vectors)
    if encoded is not None:
        write_parquet(draft, TEXTS, encoded.sort_by("key"))
        rows = numbers_in(keys_of([*attributes.texts, ""]), encoded["key"])
        values = encoded["encoded"].combine_chunks()
        if pa.types.is_integer(values.type.value_type):
            columns["tokens"] = values.take(rows)
        else:
            vectors.insert(0, values.flatten().to_numpy().reshape(len(values), -1)[rows[:-1]])
            vectors[0][~has_text] = np.nan

    parts = [
        np.zeros((len(has_text), 0), np.float16),
        *map(whiten, vectors),
        *map(standardize, attributes.numbers),
    ]
    dense = np.pad(np.hstack(parts), ((0, 1), (0, 0)))
    with draft.writing(DENSE) as path:
        save_file({"dense": dense}, path)

    present = [has_text, np.array(list(map(bool, attributes.categories)))]
    present += [~np.isnan(values) for values in (*attributes.numbers, *(one[:, 0] for one in vectors))]
    described = np.any(present, axis=0)
    write_parquet(draft, ITEMS, pa.table(columns | {"described": np.append(described, False)}))
    return CatalogueFeatureFacts(
        items=len(has_text),
        rejected=len(attributes.rejects),
        without_text=int((~has_text).sum()),
        without_features=int((~described).sum()),
        dense_size=dense.shape[1],
    )
