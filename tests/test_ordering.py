"""The sorting and grouping that planning rests on, against slow and obvious versions."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxgen.linalg import tile_layout
from jaxgen.linalg.ordering import at_ranks, count_codes, first_places, renumbered, stable_order
from jaxgen.runtime import cores


@given(st.lists(st.sampled_from([0, 1, 2, 2**40, 2**62, 2**62 + 1]) | st.integers(0, 2**63 - 1)))
def test_keys_of_any_size_are_put_in_order_with_ties_as_they_stand(keys):
    assert stable_order(np.array(keys, int)).tolist() == sorted(range(len(keys)), key=keys.__getitem__)


@given(st.lists(st.none() | st.integers(0, 5)))
def test_each_code_is_found_where_it_first_stands(values):
    codes, distinct = pd.factorize(np.array(values, object))
    assert first_places(codes).tolist() == [values.index(value) for value in distinct]


@given(st.lists(st.integers(-1, 9)))
def test_codes_are_counted_and_renumbered_as_they_first_occur(codes):
    assert count_codes(np.array(codes, int), 10).tolist() == [codes.count(code) for code in range(10)]
    expected = [code for code in dict.fromkeys(codes) if code >= 0]
    new, old = renumbered(np.array(codes, int))
    assert old.tolist() == expected
    assert new.tolist() == [expected.index(code) if code >= 0 else -1 for code in codes]


@given(st.lists(st.integers(0, 3)))
def test_a_few_ranks_are_those_of_a_stable_sort(values):
    ranks = np.arange(0, len(values), 2)
    np.testing.assert_array_equal(at_ranks(np.array(values), ranks), np.argsort(values, kind="stable")[ranks])


def test_a_tiles_items_go_by_region_of_their_source_and_then_take_turns_at_their_targets(monkeypatch):
    monkeypatch.setattr(tile_layout, "_NEARBY", 10)
    source, target = np.random.default_rng(0).integers(40, size=(2, 300))
    tile = target % 3
    turns = Counter()
    precedence = []
    for region, item_target in zip(source // 10, target, strict=True):
        precedence.append((region, turns[region, item_target]))
        turns[region, item_target] += 1

    padded = tile_layout.TileLayout(tile, 4, (source, target)).pad(np.arange(300), -1)
    for tile_index, row in enumerate(padded):
        expected = sorted(np.flatnonzero(tile == tile_index), key=precedence.__getitem__)
        assert row.tolist() == expected + [-1] * (len(row) - len(expected))


def test_items_placed_a_part_at_a_time_leave_no_gaps(monkeypatch):
    monkeypatch.setattr(tile_layout, "_ITEMS_AT_ONCE", 3)
    padded = tile_layout.TileLayout(np.array([1, 0, 1, 1, 1, 1, 0]), 2).pad(np.arange(7), -1)
    assert padded.tolist() == [[1, 6, -1, -1, -1], [0, 2, 3, 4, 5]]


@pytest.mark.parametrize("count", [1, 5])
def test_parallel_work_gives_its_answers_and_its_first_error_in_order(monkeypatch, count):
    monkeypatch.setattr(cores, "cores", lambda: count)
    assert cores.in_parallel(int, map(str, range(20))) == list(range(20))

    def items_that_end_badly():
        yield from ["1", "first", "second"]
        raise OSError

    with pytest.raises(ValueError, match="first"):
        cores.in_parallel(int, items_that_end_badly())
