"""A float32 vector type for Numba, which LLVM maps to the SIMD registers of any processor.

Vectors support `+ - * /` and the functions below, with vector or scalar operands. No operation is
reassociated, so results do not depend on the register width.
"""

import ctypes
import math
import operator
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
from llvmlite.ir import FloatType, FunctionType, IntType, IRBuilder, Value, VectorType
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext as Context
from numba.core.typing import Signature
from numba.np.arrayobj import populate_array

from neural_ensembles.utils.jit import Jitted

CACHE_LINE = 16  # float32 values in a cache line
_INT32 = IntType(32)

Vector = Any  # exists only in compiled code
type _Type = Any  # a Numba type, whose attributes depend on its subclass
type _Overload = tuple[Signature, Callable[..., Value]]  # an intrinsic's signature and generator
_intrinsic: Jitted = extending.intrinsic


class _VectorType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        self.llvm = VectorType(FloatType(), width)
        super().__init__(f"float32x{width}")


@extending.register_model(_VectorType)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: object, vector: _VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


def allocate_aligned(*shape: int) -> np.ndarray:
    """Return float32 zeros that start on a cache line, so that no vector load spans two."""
    memory = np.zeros(math.prod(shape) + CACHE_LINE, np.float32)
    offset = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % (4 * CACHE_LINE)
    return np.ndarray(shape, np.float32, memory, offset)


def _shuffle_lanes(builder: IRBuilder, a: Value, b: Value, lanes: Sequence[int]) -> Value:
    return builder.shuffle_vector(a, b, VectorType(_INT32, len(lanes))(list(lanes)))


def _call_llvm(builder: IRBuilder, name: str, *operands: Value) -> Value:
    vector = operands[0].type
    signature = FunctionType(vector, [vector] * len(operands))
    name = f"llvm.{name}.v{vector.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _emit_operands(context: Context, builder: IRBuilder, sig: Signature, args: list) -> list[Value]:
    """Broadcast each scalar argument to the vector type that `sig` returns."""
    vector, operands = sig.return_type, []
    for value, value_type in zip(args, sig.args, strict=True):
        if value_type != vector:
            scalar = context.cast(builder, value, value_type, types.float32)
            first_lane = builder.insert_element(vector.llvm(None), scalar, _INT32(0))
            value = _shuffle_lanes(builder, first_lane, first_lane, [0] * vector.width)
        operands.append(value)
    return operands


def _emit_integers(
    context: Context, builder: IRBuilder, tuple_type: _Type, values: Value
) -> list[Value]:
    components = zip(cgutils.unpack_tuple(builder, values), tuple_type, strict=True)
    return [context.cast(builder, *component, types.intp) for component in components]


def _emit_pointer(
    context: Context, builder: IRBuilder, arg_types: tuple, args: list, row: int = 0
) -> Value:
    """Point `row` rows below `array[index]`, where `args` starts with `array` and `index`."""
    index = _emit_integers(context, builder, arg_types[1], args[1])
    index += [context.get_constant(types.intp, 0)] * (arg_types[0].ndim - len(index))
    index[0] = builder.add(index[0], index[0].type(row))
    array = context.make_array(arg_types[0])(context, builder, args[0])
    return cgutils.get_item_pointer(context, builder, arg_types[0], array, index)


def _load_from(builder: IRBuilder, pointer: Value, vector: _Type) -> Value:
    return builder.load(builder.bitcast(pointer, vector.llvm.as_pointer()), align=4)


def _store_at(builder: IRBuilder, pointer: Value, vector: Value) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=4)


def _emit_load(context: Context, builder: IRBuilder, sig: Signature, args: list) -> Value:
    return _load_from(builder, _emit_pointer(context, builder, sig.args, args), sig.return_type)


@_intrinsic(prefer_literal=True)
def load_vector(_: object, array: _Type, index: _Type, width: _Type) -> _Overload:
    """Load a vector whose `width` is a compile-time constant of the calling kernel."""
    return _VectorType(width.literal_value)(array, index, width), _emit_load


def make_vector_ops(width: int) -> tuple[Jitted, Jitted]:
    """Return `load(array, index)` and `broadcast(scalar)` for vectors of `width` lanes.

    `index` is a tuple that may omit trailing zeros. Bounds are not checked.
    """

    @_intrinsic
    def load_at(_: object, array: _Type, index: _Type) -> _Overload:
        return _VectorType(width)(array, index), _emit_load

    @_intrinsic
    def broadcast_scalar(_: object, scalar: _Type) -> _Overload:
        return _VectorType(width)(scalar), lambda *arguments: _emit_operands(*arguments)[0]

    return load_at, broadcast_scalar


@_intrinsic
def store(_: object, array: _Type, index: _Type, vector: _Type) -> _Overload:
    def emit_code(context: Context, builder: IRBuilder, sig: Signature, args: list) -> None:
        _store_at(builder, _emit_pointer(context, builder, sig.args, args), args[2])

    return types.void(array, index, vector), emit_code


@_intrinsic
def get_view(_: object, array: _Type, index: _Type, shape: _Type) -> _Overload:
    """Return the memory from `array[index]` on as a C-ordered array of `shape`.

    Unlike a slice or `reshape`, it checks nothing, and constants in `shape` reach the optimizer.
    """
    view_type = types.Array(array.dtype, len(shape), "C")

    def emit_code(context: Context, builder: IRBuilder, sig: Signature, args: list) -> Value:
        sizes = _emit_integers(context, builder, shape, args[2])
        strides = [context.get_constant(types.intp, array.dtype.bitwidth // 8)]
        for size in reversed(sizes[1:]):
            strides.insert(0, builder.mul(strides[0], size))
        view = context.make_array(view_type)(context, builder)
        data = _emit_pointer(context, builder, sig.args, args)
        populate_array(view, data, sizes, strides, strides[-1], meminfo=None)
        return view._getvalue()

    return view_type(array, index, shape), emit_code


@_intrinsic
def get_rows(_: object, matrix: _Type, start: _Type, count: _Type) -> _Overload:
    """Return `matrix[start : start + count]` unchecked, which compiles faster than a slice."""

    def emit_code(context: Context, builder: IRBuilder, sig: Signature, args: list) -> Value:
        view = context.make_array(matrix)(context, builder, args[0])
        zero = args[1].type(0)
        view.data = cgutils.get_item_pointer(context, builder, matrix, view, [args[1], zero])
        view.shape = builder.insert_value(view.shape, args[2], 0)
        view.nitems = builder.mul(args[2], builder.extract_value(view.shape, 1))
        return view._getvalue()

    return matrix(matrix, types.intp, types.intp), emit_code


@_intrinsic
def reduce_sum(_: object, vector: _Type) -> _Overload:
    """Sum the lanes by repeatedly adding the upper half to the lower half."""

    def emit_code(context: Context, builder: IRBuilder, sig: Signature, args: list) -> Value:
        sums = args[0]
        while half := sums.type.count // 2:
            halves = (_shuffle_lanes(builder, sums, sums, range(i, i + half)) for i in (0, half))
            sums = builder.fadd(*halves)
        return builder.extract_element(sums, _INT32(0))

    return types.float32(vector), emit_code


@_intrinsic
def transpose_tile(_: object, source: _Type, start: _Type, out: _Type, to: _Type) -> _Overload:
    """Transpose the CACHE_LINE × CACHE_LINE tile at `source[start]` into `out[to]`."""
    vector, lanes = _VectorType(CACHE_LINE), range(CACHE_LINE)

    def emit_code(context: Context, builder: IRBuilder, sig: Signature, args: list) -> None:
        pointers = [_emit_pointer(context, builder, sig.args, args, i) for i in range(CACHE_LINE)]
        rows = [_load_from(builder, pointer, vector) for pointer in pointers]
        for bit in (1, 2, 4, 8):  # each round swaps that bit of the row index and the lane index
            low = [CACHE_LINE + lane - bit if lane & bit else lane for lane in lanes]
            high = [CACHE_LINE + lane if lane & bit else lane + bit for lane in lanes]
            shuffled = [
                _shuffle_lanes(builder, rows[i & ~bit], rows[i | bit], high if i & bit else low)
                for i in lanes
            ]
            # Without a fence LLVM merges the rounds, into far more instructions.
            rows = [_call_llvm(builder, "arithmetic.fence", row) for row in shuffled]
        for i, row in enumerate(rows):
            _store_at(builder, _emit_pointer(context, builder, sig.args[2:], args[2:], i), row)

    return types.void(source, start, out, to), emit_code


def _register_op(emit: Callable[..., Value], function: Jitted = None) -> Jitted:
    """Register an elementwise function with Numba. `emit` takes a builder and vector operands."""
    function = function or (lambda *operands: None)

    def infer_type(a: _Type, b: _Type = None, c: _Type = None) -> _VectorType | None:
        return next((operand for operand in (a, b, c) if isinstance(operand, _VectorType)), None)

    def emit_code(context: Context, builder: IRBuilder, sig: Signature, args: list) -> Value:
        return emit(builder, *_emit_operands(context, builder, sig, args))

    extending.type_callable(function)(lambda context: infer_type)
    for operand_types in product([types.Number, _VectorType], repeat=emit.__code__.co_argcount - 1):
        if _VectorType in operand_types:
            extending.lower_builtin(function, *operand_types)(emit_code)
    return function


def _shift_bits(builder: IRBuilder, shift: Callable[[Value, Value], Value], x: Value) -> Value:
    """Shift the bits of `x`, as integers, by the width of the float32 mantissa."""
    integers = VectorType(_INT32, x.type.count)
    return shift(builder.bitcast(x, integers), integers([23] * x.type.count))


_register_op(lambda b, x, y: b.fadd(x, y), operator.add)
_register_op(lambda b, x, y: b.fsub(x, y), operator.sub)
_register_op(lambda b, x, y: b.fmul(x, y), operator.mul)
_register_op(lambda b, x, y: b.fdiv(x, y), operator.truediv)
fma = _register_op(lambda b, x, y, z: _call_llvm(b, "fmuladd", x, y, z))  # x * y + z, rounded once
sqrt = _register_op(lambda b, x: _call_llvm(b, "sqrt", x))
# `maximum` and `minimum` propagate a NaN in `x`.
maximum = _register_op(lambda b, x, low: b.select(b.fcmp_ordered(">", low, x), low, x))
minimum = _register_op(lambda b, x, high: b.select(b.fcmp_ordered("<", high, x), high, x))
select_positive = _register_op(
    lambda b, x, y, z: b.select(b.fcmp_ordered(">", x, x.type(None)), y, z)
)
# 2 ** (the lowest 8 bits of x - 127), and floor(log2(x)) + 127.
shift_to_exponent = _register_op(lambda b, x: b.bitcast(_shift_bits(b, b.shl, x), x.type))
get_biased_exponent = _register_op(lambda b, x: b.sitofp(_shift_bits(b, b.lshr, x), x.type))
