from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from rec_pipeline.data.records.vocabulary import Vocabulary
from rec_pipeline.errors import RequestError
from rec_pipeline.serving.frames import as_ids
from rec_pipeline.serving.spelling import KnownIds

KNOWN = KnownIds(Vocabulary(pa.array(["001", "002", "1000", "1001", "A1", "A2", "M"])))


@pytest.mark.parametrize(
    ("ids", "meant"),
    [
        (["1"], "001"),
        (["1000", "1001", "2"], "002"),
        (["1000.0"], "1000"),
        (["01000"], "1000"),
        (["A1 "], "A1"),
        (["a1", "a2"], "A1"),
    ],
)
def test_ids_that_lost_their_spelling_are_refused(ids, meant):
    with pytest.raises(RequestError, match=f"known only as '{meant}'"):
        KNOWN.refuse_misspelt(pa.array(ids), "item_id")


@pytest.mark.parametrize("ids", [["001", "2"], ["m"], ["m", "a1", "A2", "1000"]])
def test_a_stray_twin_passes_as_new_except_in_a_rule(ids):
    KNOWN.refuse_misspelt(pa.array([*ids, "new"]), "item_id")
    KNOWN.refuse_misspelt(pa.array([*ids, "002", "M", "A1"]), "block", strict=True)
    with pytest.raises(RequestError, match="block has"):
        KNOWN.refuse_misspelt(pa.array(ids), "block", strict=True)


@pytest.mark.parametrize(
    "ids",
    [[7.0], np.float32([7]), [b"7"], [Decimal("7.0")], {7}, pa.array([7]), pd.Series([7], dtype="Int64")],
)
def test_whole_numbers_of_any_type_are_their_digits(ids):
    assert as_ids(ids, "block").to_pylist() == ["7"]


@pytest.mark.parametrize(
    "ids",
    [7, None, [True], [[7]], [(7,)], np.float32([2**24]), torch.tensor([7]), pd.DataFrame({"item_id": [7]})],
)
def test_what_is_no_list_of_ids_is_refused(ids):
    with pytest.raises(RequestError, match="block"):
        as_ids(ids, "block")
