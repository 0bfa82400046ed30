"""A fixed sparse matrix times a dense one, at the speed of PyTorch's embedding kernels."""

from functools import cached_property
from typing import Any

import torch
from scipy import sparse
from torch import Tensor

_SUM = 0


class SparseMatrix:
    """`matrix @ rows` gathers, weighs and sums rows in one pass, on a CPU."""

    def __init__(self, matrix: sparse.sparray, dtype: torch.dtype) -> None:
        self._matrix, self._dtype = sparse.csr_array(matrix), dtype
        self._columns = torch.from_numpy(self._matrix.indices)
        self._row_starts = torch.from_numpy(self._matrix.indptr)
        self._values = torch.from_numpy(self._matrix.data).to(dtype)

    @cached_property
    def transposed(self) -> "SparseMatrix":
        return SparseMatrix(self._matrix.T, self._dtype)

    def __matmul__(self, rows: Tensor) -> Tensor:
        if rows.requires_grad:
            return _Product.apply(self, rows)
        # The checks in `functional.embedding_bag` would take longer than a small product.
        return torch.embedding_bag(
            rows, self._columns, self._row_starts, False, _SUM, False, self._values, True
        )[0]


class _Product(torch.autograd.Function):
    """PyTorch's own gradient would sort the columns on every call."""

    @staticmethod
    def forward(context: Any, matrix: SparseMatrix, rows: Tensor) -> Tensor:
        context.matrix = matrix
        return matrix @ rows.detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix.transposed @ gradient.contiguous()
