"""The choice between the two inverses of the mixed-model equations."""

from collections.abc import Iterable
from functools import partial

from scipy import sparse

from jaxgen.design.random import LabelledTerm
from jaxgen.linalg.sparse_cholesky import Elimination, TooLarge
from jaxgen.mme.equations.assembled import AssembledEquations
from jaxgen.mme.equations.cholesky_inverse import CholeskyInverse
from jaxgen.mme.equations.inverse import Inverter
from jaxgen.mme.equations.matrix_free_inverse import DrawSettings, MatrixFreeInverse
from jaxgen.mme.equations.mode import ModeFinder


def choose_inverter(
    assembled: AssembledEquations,
    read_together: Iterable[sparse.csr_array],
    finder: ModeFinder,
    terms: list[LabelledTerm],
    draws: DrawSettings,
) -> Inverter:
    """The sparse Cholesky factor where it is affordable, and otherwise conjugate gradients with draws.

    The rows of the matrices in `read_together` show which unknowns any sparse functions will combine.
    """
    try:
        elimination = Elimination(assembled.pattern(read_together))
    except TooLarge:
        return Inverter(partial(MatrixFreeInverse, finder, terms, draws), has_log_determinant=False)
    return Inverter(partial(CholeskyInverse, assembled, elimination), has_log_determinant=True)
