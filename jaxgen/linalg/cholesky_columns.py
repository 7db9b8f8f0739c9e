"""The passes over a Cholesky factor that go one column at a time.

A column's rows rise, so its diagonal comes first. A dense `tail` is read and written on and above its diagonal.
"""

import numpy as np

from jaxgen.runtime.numba_loops import compiled_when_large


@compiled_when_large
def filled(rows: np.ndarray, starts: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The starts and rows of the factor's columns, from those of a lower triangle, or nothing if they exceed `most`."""
    size = len(starts) - 1
    child, sibling, seen = np.full(size, -1), np.full(size, -1), np.full(size, -1)
    ends, kept = np.zeros(size + 1, np.int64), np.empty(min(most, size * size) + size, np.int32)
    for column in range(size):
        end = ends[column]
        if end > most:
            return ends[:0], kept[:0]
        for row in rows[starts[column] : starts[column + 1]]:
            kept[end], seen[row] = row, column
            end += 1
        earlier = child[column]
        while earlier >= 0:
            for row in kept[ends[earlier] + 1 : ends[earlier + 1]]:
                if seen[row] != column:
                    kept[end], seen[row] = row, column
                    end += 1
            earlier = sibling[earlier]
        ends[column + 1] = end
        if end > ends[column] + 1:  # the diagonal goes first and the parent second; the rest may stay in any order
            for at in range(ends[column], ends[column] + 2):
                least = at + kept[at:end].argmin()
                kept[at], kept[least] = kept[least], kept[at]
            sibling[column], child[kept[ends[column] + 1]] = child[kept[ends[column] + 1]], column
    return ends, kept[: ends[size]].copy()


@compiled_when_large
def inherited_maximum(values: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """Over each node of a tree and all below it. Parents come after their children."""
    most = values.copy()
    for node in range(len(most)):
        if parents[node] >= 0:
            most[parents[node]] = max(most[parents[node]], most[node])
    return most


@compiled_when_large
def factorise(
    head: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    tail: np.ndarray,
    given: np.ndarray,
    given_rows: np.ndarray,
    given_starts: np.ndarray,
    places: np.ndarray,
    in_row: np.ndarray,
    row_starts: np.ndarray,
) -> bool:
    """Fill `head`, and leave its Schur complement in `tail`. Each column is updated by those in its row."""
    count, work = len(starts) - 1, np.zeros(len(row_starts) - 1)
    for column in range(len(work)):
        target, offset = (work, 0) if column < count else (tail[column - count], count)
        for at in range(given_starts[column], given_starts[column + 1] if column < count else 0):
            work[given_rows[at]] = given[at]
        for at in range(row_starts[column], row_starts[column + 1] - (column < count)):
            weight = head[places[at]]
            for below in range(places[at], starts[in_row[at] + 1]):
                target[rows[below] - offset] -= weight * head[below]
        if column < count:
            if not work[column] > 0:
                return False
            root = np.sqrt(work[column])
            for at in range(starts[column], starts[column + 1]):
                head[at], work[rows[at]] = work[rows[at]] / root, 0.0
    return True


@compiled_when_large
def substitute(head: np.ndarray, rows: np.ndarray, starts: np.ndarray, vectors: np.ndarray, backward: bool) -> None:
    """The head's part in solving L x = b, or L′ x = b, in place for each row of `vectors`."""
    count = len(starts) - 1
    for x in vectors:
        for column in range(count - 1, -1, -1) if backward else range(count):
            for at in range(starts[column] + 1, starts[column + 1] if backward else 0):
                x[column] -= head[at] * x[rows[at]]
            x[column] /= head[starts[column]]
            for at in range(starts[column] + 1, 0 if backward else starts[column + 1]):
                x[rows[at]] -= head[at] * x[column]


@compiled_when_large
def invert(head: np.ndarray, rows: np.ndarray, starts: np.ndarray, tail: np.ndarray) -> np.ndarray:
    """The head's entries of the inverse, given its `tail`, by Takahashi's recurrence."""
    count, inverse = len(starts) - 1, np.zeros(len(head))
    weight, total = np.zeros(count + len(tail)), np.zeros(count + len(tail))
    for column in range(count - 1, -1, -1):
        first, end, pivot = starts[column] + 1, starts[column + 1], head[starts[column]]
        for at in range(first, end):
            weight[rows[at]], total[rows[at]] = head[at], 0.0
        for at in range(first, end):
            row, own = rows[at], 0.0
            if row < count:
                for other in range(starts[row] + 1, starts[row + 1]):
                    own += inverse[other] * weight[rows[other]]
                    total[rows[other]] += inverse[other] * head[at]
                total[row] += own + inverse[starts[row]] * head[at]
            else:
                dense = tail[row - count]
                for other in range(at + 1, end):
                    own += dense[rows[other] - count] * head[other]
                    total[rows[other]] += dense[rows[other] - count] * head[at]
                total[row] += own + dense[row - count] * head[at]
        diagonal = 1 / pivot
        for at in range(first, end):
            inverse[at], weight[rows[at]] = -total[rows[at]] / pivot, 0.0
            diagonal -= head[at] * inverse[at]
        inverse[first - 1] = diagonal / pivot
    return inverse


@compiled_when_large
def inverse_between(
    left: np.ndarray,
    left_columns: np.ndarray,
    left_starts: np.ndarray,
    right: np.ndarray,
    right_columns: np.ndarray,
    right_starts: np.ndarray,
    head: np.ndarray,
    tail: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
) -> np.ndarray:
    """For each row of two sparse matrices, the sum of their entries' products with those of a symmetric third."""
    count, found = len(starts) - 1, np.zeros(len(left_starts) - 1)
    for row in range(len(found)):
        for a in range(left_starts[row], left_starts[row + 1]):
            for b in range(right_starts[row], right_starts[row + 1]):
                low, high = min(left_columns[a], right_columns[b]), max(left_columns[a], right_columns[b])
                if low < count:
                    entry = head[starts[low] + np.searchsorted(rows[starts[low] : starts[low + 1]], high)]
                else:
                    entry = tail[low - count, high - count]
                found[row] += left[a] * entry * right[b]
    return found
