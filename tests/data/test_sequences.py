from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from rec_pipeline.data.sequences import Sequences

ROWS = [(7, [1, 2, 3]), (8, []), (9, [4]), (5, [5, 6])]


def as_table(rows):
    return pa.table(
        {
            "user": pa.array([user for user, _ in rows], pa.int32()),
            "items": pa.array([items for _, items in rows], pa.list_(pa.int32())),
            "times": pa.array([[10 * item for item in items] for _, items in rows], pa.list_(pa.int64())),
            "event_values": pa.array(
                [[item / 2 for item in items] for _, items in rows], pa.list_(pa.float32())
            ),
        }
    )


@pytest.fixture
def rows():
    return Sequences.from_arrow(as_table(ROWS))


def holds(sequences, expected):
    assert (sequences.offsets[0], sequences.offsets[-1]) == (0, len(sequences.items))
    assert sequences.offsets.dtype == np.int64
    return sequences.to_arrow().equals(as_table(expected))


def test_the_arrays_are_flat(rows):
    assert len(rows) == 4
    assert rows.users.tolist() == [7, 8, 9, 5]
    assert rows.offsets.tolist() == [0, 3, 3, 4, 6]
    assert rows.lengths.tolist() == [3, 0, 1, 2]
    assert rows.times.tolist() == [10, 20, 30, 40, 50, 60]
    assert list(rows.columns) == ["values"]
    assert rows.columns["values"].tolist() == [0.5, 1, 1.5, 2, 2.5, 3]


def test_renumbering_keeps_the_columns(rows):
    renumbered = rows.renumber(np.arange(7)[::-1])
    assert renumbered.items.tolist() == [5, 4, 3, 2, 1, 0]
    assert renumbered.columns["values"].tolist() == [0.5, 1, 1.5, 2, 2.5, 3]


def test_a_table_can_be_sliced_chunked_or_empty():
    table = as_table(ROWS)
    assert holds(Sequences.from_arrow(table[2:]), ROWS[2:])
    assert holds(Sequences.from_arrow(pa.concat_tables([table[3:], table[:1]])), [ROWS[3], ROWS[0]])
    assert holds(Sequences.from_arrow(table[:0]), [])


@pytest.mark.parametrize("indices", [[3, 0, 0, 1], [-1], []])
def test_take(rows, indices):
    assert holds(rows.take(indices), [ROWS[index] for index in indices])


@pytest.mark.parametrize(("start", "stop"), [(0, 4), (1, 3), (2, 99), (2, 2), (9, 12)])
def test_slice(rows, start, stop):
    assert holds(rows.slice(start, stop), ROWS[start:stop])


def test_first_and_last(rows):
    assert holds(rows.last(2), [(7, [2, 3]), (8, []), (9, [4]), (5, [5, 6])])
    assert holds(rows.first(np.array([2, 1, 0, 1])), [(7, [1, 2]), (8, []), (9, []), (5, [5])])


def test_a_mask_keeps_rows_that_it_empties(rows):
    odd = rows.items % 2 == 1
    assert rows.count(odd).tolist() == [2, 0, 0, 1]
    assert holds(rows.where(odd), [(7, [1, 3]), (8, []), (9, []), (5, [5])])
    assert holds(rows.where(odd).occupied(), [(7, [1, 3]), (5, [5])])


def test_concatenate(rows):
    assert holds(Sequences.concatenate([rows.slice(2, 4), rows.take([]), rows]), ROWS[2:] + ROWS)
    assert Sequences.concatenate([]).to_arrow().equals(as_table([]).drop_columns("event_values"))
    assert not Sequences.concatenate([rows, replace(rows, columns={})]).columns
