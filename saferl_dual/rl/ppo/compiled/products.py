"""Products of small float32 matrices, for kernels to call.

At these sizes BLAS spends much of its time on copying its operands, and on some processors it leaves the widest vector
instructions unused. Each entry here is summed in the order of the inner index, whatever the shapes and the vectors.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from saferl_dual.hardware import has_cpu_feature

# A tile of the result has this many rows of one vector each, and stays in registers while it is summed.
_TILE_ROWS = 8
_LANES = 16 if has_cpu_feature("avx512f") else 8
_MATRIX = types.float32[:, :]
_DENSE_MATRIX = types.float32[:, ::1]
_VECTOR = types.float32[::1]

# Sums may be reordered, so that they fill the vector registers. A NaN stays one.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz"}}
# The decorator of functions that only kernels call. Wrappers for Python and C would add to the compile time.
inner = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)


class _Operand:
    """Emits the addresses of an array's entries."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context = context
        self._builder = builder
        self._kind = kind
        self._array = context.make_array(kind)(context, builder, value)
        self.shape = cgutils.unpack_tuple(builder, self._array.shape)

    def entry(self, *indices: Any) -> Any:
        return cgutils.get_item_pointer(self._context, self._builder, self._kind, self._array, indices)

    def vector(self, *indices: Any) -> Any:
        return self._builder.bitcast(self.entry(*indices), ir.VectorType(ir.FloatType(), _LANES).as_pointer())


def _repeated(builder: Any, number: Any) -> Any:
    """Emit a vector with this number in every lane."""
    empty = ir.Constant(ir.VectorType(number.type, _LANES), ir.Undefined)
    first = builder.insert_element(empty, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), _LANES), None))


@intrinsic
def _fill_tile(_: Any, left: Any, right: Any, bias: Any, result: Any, floor: Any, row: Any, column: Any) -> Any:
    """Set the tile of `result` that starts at (row, column) to max(left @ right + bias, floor).

    numba has no vector type, so this is written in LLVM's instructions. The rows of `right` must be contiguous.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pairs = zip(signature.args[:4], arguments[:4], strict=True)
        left, right, bias, result = (_Operand(context, builder, kind, value) for kind, value in pairs)
        floor, first_row, column = arguments[4:]
        row_count, depth = left.shape

        # A tile that reaches past the last row computes the first one again.
        rows = []
        for offset in range(_TILE_ROWS):
            row = builder.add(first_row, first_row.type(offset))
            rows.append(builder.select(builder.icmp_signed("<", row, row_count), row, first_row))
        initial = builder.load(bias.vector(column), align=4)
        sums = [cgutils.alloca_once_value(builder, initial) for _ in rows]

        with cgutils.for_range(builder, depth) as loop:
            vector = builder.load(right.vector(loop.index, column), align=4)
            for row, total in zip(rows, sums, strict=True):
                factor = _repeated(builder, builder.load(left.entry(row, loop.index)))
                term = builder.fmul(factor, vector, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)

        floors = _repeated(builder, floor)
        for row, total in zip(rows, sums, strict=True):
            values = builder.load(total)
            values = builder.select(builder.fcmp_ordered("<", values, floors), floors, values)
            builder.store(values, result.vector(row, column), align=4)

    return types.void(_MATRIX, _MATRIX, _VECTOR, _DENSE_MATRIX, types.float32, types.intp, types.intp), emit


@inner
def _with_width(matrix: np.ndarray, width: int) -> np.ndarray:
    """Return a contiguous copy, cut to this many columns or padded with zeros."""
    copy = np.zeros((len(matrix), width), np.float32)
    for column in range(min(width, matrix.shape[1])):
        for row in range(len(matrix)):
            copy[row, column] = matrix[row, column]
    return copy


@inner
def _affine(left: np.ndarray, right: np.ndarray, bias: np.ndarray, floor: float) -> np.ndarray:
    columns = right.shape[1]
    width = max(columns, _LANES)
    if width > columns or right.strides[1] != right.itemsize:
        right = _with_width(right, width)
    shifts = np.zeros(width, np.float32)
    for column in range(len(bias)):
        shifts[column] = bias[column]

    result = np.empty((len(left), width), np.float32)
    for row in range(0, len(left), _TILE_ROWS):
        for column in range(0, width, _LANES):
            # The last tile overlaps the one before it, and does not reach past the last column.
            _fill_tile(left, right, shifts, result, floor, row, min(column, width - _LANES))
    if width > columns:
        return _with_width(_strided(result), columns)
    return result


@intrinsic
def _strided(_: Any, matrix: Any) -> Any:
    """Return the matrix with a type that admits any strides, so that a function is compiled once for all of them."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        context.nrt.incref(builder, _MATRIX, arguments[0])
        return arguments[0]

    return _MATRIX(_MATRIX), emit


@inner
def affine(left: np.ndarray, right: np.ndarray, bias: np.ndarray, floor: float) -> np.ndarray:
    """Return max(left @ right + bias, floor). The matrices may be transposed views."""
    return _affine(_strided(left), _strided(right), bias, floor)


@inner
def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return _affine(_strided(left), _strided(right), np.zeros(0, np.float32), -np.inf)
