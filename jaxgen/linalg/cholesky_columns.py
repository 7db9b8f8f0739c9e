"""The passes over a sparse Cholesky factor L that go one column at a time.

The first columns of L are its sparse head. They are stored as SciPy stores a matrix by columns: column j has the
entries from `starts[j]` to `starts[j + 1]`, whose values are in `head` and whose rows are in `rows`. A column's rows
rise, so its diagonal comes first. The last columns are the dense `tail`, which is read and written on and above its
diagonal.
"""

import numpy as np

from jaxgen.runtime.numba_loops import compiled_when_large


@compiled_when_large
def factor_pattern(
    matrix_rows: np.ndarray, matrix_starts: np.ndarray, most_entries: int
) -> tuple[np.ndarray, np.ndarray]:
    """The starts and rows of the columns of L, from those of a matrix's lower triangle. Both are empty if L is too big.

    A column's parent in the elimination tree is its first row below the diagonal. Each column of L has the matrix's
    rows and those of its children. Its diagonal comes first and its parent second, but the others are in any order.
    """
    size = len(matrix_starts) - 1
    last_child = np.full(size, -1)
    previous_sibling = np.full(size, -1)
    last_column_with_row = np.full(size, -1)
    starts = np.zeros(size + 1, np.int64)
    rows = np.empty(min(most_entries, size * size) + size, np.int32)
    for column in range(size):
        start = end = starts[column]
        if start > most_entries:
            return starts[:0], rows[:0]
        for row in matrix_rows[matrix_starts[column] : matrix_starts[column + 1]]:
            rows[end] = row
            last_column_with_row[row] = column
            end += 1
        child = last_child[column]
        while child >= 0:
            for row in rows[starts[child] + 1 : starts[child + 1]]:
                if last_column_with_row[row] != column:
                    rows[end] = row
                    last_column_with_row[row] = column
                    end += 1
            child = previous_sibling[child]
        starts[column + 1] = end
        if end > start + 1:
            for entry in range(start, start + 2):  # bring the two smallest rows to the front
                smallest = entry + rows[entry:end].argmin()
                rows[entry], rows[smallest] = rows[smallest], rows[entry]
            parent = rows[start + 1]
            previous_sibling[column] = last_child[parent]
            last_child[parent] = column
    return starts, rows[: starts[size]].copy()


@compiled_when_large
def subtree_maximum(values: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """The largest value among each node of a tree and all nodes below it. Parents come after their children."""
    maximum = values.copy()
    for node in range(len(maximum)):
        parent = parents[node]
        if parent >= 0:
            maximum[parent] = max(maximum[parent], maximum[node])
    return maximum


@compiled_when_large
def factorise_head(
    head: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    tail: np.ndarray,
    matrix: np.ndarray,
    matrix_rows: np.ndarray,
    matrix_starts: np.ndarray,
    entries_by_row: np.ndarray,
    columns_by_row: np.ndarray,
    row_starts: np.ndarray,
) -> bool:
    """Fill `head`, and absorb it into `tail`, which becomes its Schur complement. Return False at a pivot ≤ 0.

    `matrix` is the lower triangle to factorise, by columns, and `tail` starts as its last block. The last three
    arguments list the head's entries row by row, since column j is updated by the columns with an entry in row j.
    """
    head_columns = len(starts) - 1
    size = len(row_starts) - 1
    work = np.zeros(size)
    for column in range(size):
        is_in_head = column < head_columns
        if is_in_head:
            for entry in range(matrix_starts[column], matrix_starts[column + 1]):
                work[matrix_rows[entry]] = matrix[entry]
            updated = work
            first_row = 0
            end_of_row = row_starts[column + 1] - 1  # without the diagonal
        else:
            updated = tail[column - head_columns]
            first_row = head_columns
            end_of_row = row_starts[column + 1]
        for in_row in range(row_starts[column], end_of_row):
            multiplier = head[entries_by_row[in_row]]
            for entry in range(entries_by_row[in_row], starts[columns_by_row[in_row] + 1]):
                updated[rows[entry] - first_row] -= multiplier * head[entry]
        if is_in_head:
            if not work[column] > 0:
                return False
            diagonal = np.sqrt(work[column])
            for entry in range(starts[column], starts[column + 1]):
                head[entry] = work[rows[entry]] / diagonal
                work[rows[entry]] = 0.0
    return True


@compiled_when_large
def substitute_forward(head: np.ndarray, rows: np.ndarray, starts: np.ndarray, vectors: np.ndarray) -> None:
    """The head's part in solving Lx = b, in place for each row of `vectors`. It comes before the tail's part."""
    head_columns = len(starts) - 1
    for x in vectors:
        for column in range(head_columns):
            x[column] /= head[starts[column]]
            for entry in range(starts[column] + 1, starts[column + 1]):
                x[rows[entry]] -= head[entry] * x[column]


@compiled_when_large
def substitute_backward(head: np.ndarray, rows: np.ndarray, starts: np.ndarray, vectors: np.ndarray) -> None:
    """The head's part in solving L′x = b, in place for each row of `vectors`. It comes after the tail's part."""
    head_columns = len(starts) - 1
    for x in vectors:
        for column in range(head_columns - 1, -1, -1):
            for entry in range(starts[column] + 1, starts[column + 1]):
                x[column] -= head[entry] * x[rows[entry]]
            x[column] /= head[starts[column]]


@compiled_when_large
def invert_head(head: np.ndarray, rows: np.ndarray, starts: np.ndarray, inverse_tail: np.ndarray) -> np.ndarray:
    """The entries of Z = (LL′)⁻¹ wherever the head has one, given the tail of Z, by Takahashi's recurrence.

    From the last column back, Zᵢⱼ = (δᵢⱼ / Lⱼⱼ − Σₖ Zᵢₖ Lₖⱼ) / Lⱼⱼ, for the rows k > j of column j.
    Only one triangle of Z is stored, so each entry that is read adds to the sums of both its row and its column.
    """
    head_columns = len(starts) - 1
    inverse = np.zeros(len(head))
    dense_column = np.zeros(head_columns + len(inverse_tail))  # column j of L
    sums = np.zeros(head_columns + len(inverse_tail))  # Σₖ Zᵢₖ Lₖⱼ, for each row i
    for column in range(head_columns - 1, -1, -1):
        first, end = starts[column] + 1, starts[column + 1]
        for entry in range(first, end):
            dense_column[rows[entry]] = head[entry]
            sums[rows[entry]] = 0.0
        for entry in range(first, end):
            row = rows[entry]
            from_later_rows = 0.0
            if row < head_columns:
                for later in range(starts[row] + 1, starts[row + 1]):
                    from_later_rows += inverse[later] * dense_column[rows[later]]
                    sums[rows[later]] += inverse[later] * head[entry]
                sums[row] += from_later_rows + inverse[starts[row]] * head[entry]
            else:
                tail_row = inverse_tail[row - head_columns]
                for later in range(entry + 1, end):
                    from_later_rows += tail_row[rows[later] - head_columns] * head[later]
                    sums[rows[later]] += tail_row[rows[later] - head_columns] * head[entry]
                sums[row] += from_later_rows + tail_row[row - head_columns] * head[entry]
        diagonal = head[starts[column]]
        numerator = 1 / diagonal
        for entry in range(first, end):
            inverse[entry] = -sums[rows[entry]] / diagonal
            numerator -= head[entry] * inverse[entry]
            dense_column[rows[entry]] = 0.0
        inverse[starts[column]] = numerator / diagonal
    return inverse


@compiled_when_large
def inverse_between(
    left: np.ndarray,
    left_columns: np.ndarray,
    left_starts: np.ndarray,
    right: np.ndarray,
    right_columns: np.ndarray,
    right_starts: np.ndarray,
    inverse_head: np.ndarray,
    inverse_tail: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
) -> np.ndarray:
    """The diagonal of left Z right′, for two matrices stored by rows, and a symmetric Z stored as L is."""
    head_columns = len(starts) - 1
    diagonal = np.zeros(len(left_starts) - 1)
    for row in range(len(diagonal)):
        for left_entry in range(left_starts[row], left_starts[row + 1]):
            for right_entry in range(right_starts[row], right_starts[row + 1]):
                low = min(left_columns[left_entry], right_columns[right_entry])
                high = max(left_columns[left_entry], right_columns[right_entry])
                if low < head_columns:
                    start, end = starts[low], starts[low + 1]
                    element = inverse_head[start + np.searchsorted(rows[start:end], high)]
                else:
                    element = inverse_tail[low - head_columns, high - head_columns]
                diagonal[row] += left[left_entry] * element * right[right_entry]
    return diagonal
