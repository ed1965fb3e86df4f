import numpy as np
import pytest

from rec_pipeline.errors import DivergedError
from rec_pipeline.serving.vector_index import VectorIndex
from tests.sequences import sequences

ITEMS, WIDTH = 5000, 13
RANDOM = np.random.default_rng(0)
VECTORS, QUERIES = (RANDOM.standard_normal((rows, WIDTH), np.float32) for rows in (ITEMS, 40))
SCORES = QUERIES @ VECTORS.T
BEST = np.argsort(-SCORES, axis=1)


@pytest.fixture(scope="module")
def index():
    return VectorIndex(VECTORS)


def test_it_finds_nearly_all_of_the_best_with_their_exact_scores(index):
    found = index.best(QUERIES, 10)
    assert (found.items[:, :, None] == BEST[:, None, :10]).any(2).mean() > 0.9
    np.testing.assert_allclose(found.scores, np.take_along_axis(SCORES, found.items, 1), rtol=1e-5)
    assert (np.diff(found.scores) <= 0).all()


@pytest.mark.parametrize("offset", [-10, 0, 10])
def test_it_finds_them_whatever_a_prior_adds_to_all_items(offset):
    priors = np.random.default_rng(1).exponential(size=ITEMS).astype(np.float32) + offset
    vectors, queries = (
        np.column_stack([VECTORS / 4, priors]),
        np.pad(QUERIES, ((0, 0), (0, 1)), constant_values=1),
    )
    best = np.argsort(-queries @ vectors.T, axis=1)[:, :10]
    assert (VectorIndex(vectors).best(queries, 10).items[:, :, None] == best[:, None]).any(2).mean() > 0.97


def test_a_result_depends_on_neither_the_batch_nor_its_length_nor_the_build(index):
    alone = np.concatenate([index.best(query[None], 10).items for query in QUERIES])
    assert np.array_equal(VectorIndex(VECTORS).best(QUERIES, 100).items[:, :10], alone)


def test_what_is_left_out_only_lets_the_next_items_move_up(index):
    whole, withheld = index.best(QUERIES, 100).items, np.arange(ITEMS) % 3 == 0
    found = index.best(QUERIES, 10, sequences(whole[:, :7].tolist()), withheld)
    assert found.items.tolist() == [own[~withheld[own]][:10].tolist() for own in whole[:, 7:]]


def test_a_list_is_as_full_as_the_rules_allow(index):
    withheld, barred = np.arange(ITEMS) % 500 > 0, sequences([[1, 500]] * len(QUERIES))
    expected = [[*own[~withheld[own] & (own != 500)].tolist(), -1] for own in BEST]
    assert index.best(QUERIES, 10, barred, withheld).items.tolist() == expected


def test_few_items_and_no_queries(index):
    assert VectorIndex(VECTORS[:2]).best(QUERIES[:1], 3).items.tolist() == [[*np.argsort(-SCORES[0, :2]), -1]]
    assert index.best(QUERIES[:0], 3).items.shape == (0, 3)


def test_a_query_that_is_not_finite_is_refused(index):
    with pytest.raises(DivergedError):
        index.best(QUERIES * np.float32(np.nan), 3)
