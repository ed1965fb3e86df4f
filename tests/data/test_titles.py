import pyarrow as pa
import pytest

from rec_pipeline.data.titles import are_titles

USERS, ITEMS = pa.array(["ann", "ann", "bob", "bob", "cy", "cy"]), pa.array([1, 2, 1, 3, 2, 3])


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["Tea", "Cup", "Tea ", "Pot", "Cup", "Pot"], True),
        (["Tea", "Cup", "Tea", "", None, "Pot"], True),
        (["Ann A", "Ann A", "Bob B", "Bob B", "Cy C", "Cy C"], False),
        (["Great", "Broke", "Fine", "Great", "Nice", "Great"], False),
        (["page view"] * 6, False),
        (["1", "2", "1", "3", "2", "3"], False),
        ([""] * 6, False),
    ],
)
def test_titles_belong_to_items(texts, expected):
    assert are_titles(pa.array(texts), USERS, ITEMS) is expected


def test_one_customers_repeats_do_not_make_their_name_a_title():
    assert not are_titles(
        pa.array(["Ann", "Ann", "Bob", "Bob"]), pa.array([1, 1, 2, 2]), pa.array([7, 7, 8, 8])
    )
