"""Eight single-precision numbers that compiled code treats as one.

A narrow line covers a dozen channels, which is too few for the compiler to vectorise by itself. Written
out like this, sums also keep their order, so they need no fast arithmetic and round alike in every process.
`+`, `-` and `*` work lane by lane, and a plain number stands for eight copies of itself.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)

#: Numba's and LLVM's objects have no static types, and nor have the functions below.
Untyped = Any


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _shuffle(builder: ir.IRBuilder, vector: ir.Value, order: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, _INTEGERS(list(order)))


def _as_lanes(context: Untyped, builder: ir.IRBuilder, value: ir.Value, kind: types.Type) -> ir.Value:
    if kind == _LANES:
        return value
    number = context.cast(builder, value, kind, types.float32)
    return _shuffle(builder, builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0)), [0] * LANES)


def _lowered(build: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    def lower(context: Untyped, builder: ir.IRBuilder, signature: Untyped, values: Untyped) -> ir.Value:
        pairs = zip(values, signature.args, strict=True)
        return build(builder, *(_as_lanes(context, builder, value, kind) for value, kind in pairs))

    return lower


def _operation(build: Callable[..., ir.Value], result: types.Type = _LANES) -> Untyped:
    """A function of lanes or numbers, for compiled code only, whose instructions `build` writes."""

    def function(*_: Untyped) -> None:
        raise NotImplementedError("lanes exist only in compiled code")

    type_callable(function)(lambda _: lambda first, second=None, third=None: result)
    lower_builtin(function, types.VarArg(types.Any))(_lowered(build))
    return function


def _multiply_add(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.fmuladd.v8f32"), operands)


def _total(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    for distance in (4, 2, 1):
        vector = builder.fadd(vector, _shuffle(builder, vector, [lane ^ distance for lane in range(LANES)]))
    return builder.fpext(builder.extract_element(vector, ir.IntType(32)(0)), ir.DoubleType())


def _where_below(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, value: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", left, right), value, _FLOATS(0.0))


def _exp2(builder: ir.IRBuilder, power: ir.Value) -> ir.Value:
    # Adding this rounds to a whole number, and leaves that in the lowest bits.
    rounder = _FLOATS(1.5 * 2**23)
    shifted = builder.fadd(power, rounder)
    fraction = builder.fsub(power, builder.fsub(shifted, rounder))
    series = _FLOATS(math.log(2) ** 5 / 120)
    for order in range(4, -1, -1):
        series = _multiply_add(
            builder, series, fraction, _FLOATS(math.log(2) ** order / math.factorial(order))
        )
    exponent = builder.shl(builder.bitcast(shifted, _INTEGERS), _INTEGERS(23))
    value = builder.bitcast(builder.add(builder.bitcast(series, _INTEGERS), exponent), _FLOATS)
    # Products of smaller numbers would be subnormal, which processors are slow at.
    return _where_below(builder, _FLOATS(-24.0), power, value)


#: `spread(x)`: eight copies of a number.
spread = _operation(lambda _, vector: vector)
#: `multiply_add(a, b, c)`: a b + c.
multiply_add = _operation(_multiply_add)
#: `total(a)`: the sum of the lanes.
total = _operation(_total, types.float64)
#: `where_below(a, b, c)`: c where a < b, and otherwise 0.
where_below = _operation(_where_below)
#: `exp2(a)`: 2^a to three parts in a million, or 0 for a under −24.
exp2 = _operation(_exp2)

for _symbol, _instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    type_callable(_symbol)(lambda _: lambda left, right: _LANES if _LANES in (left, right) else None)
    for _kinds in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(_symbol, *_kinds)(_lowered(getattr(ir.IRBuilder, _instruction)))


def _address(context: Untyped, builder: ir.IRBuilder, signature: Untyped, values: Untyped) -> ir.Value:
    table = context.make_array(signature.args[0])(context, builder, values[0])
    place = [context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2)]
    number = cgutils.get_item_pointer(context, builder, signature.args[0], table, place)
    return builder.bitcast(number, _FLOATS.as_pointer())


@intrinsic
def _load(_: Untyped, table: Untyped, row: Untyped, start: Untyped) -> Untyped:
    def lower(context: Untyped, builder: ir.IRBuilder, signature: Untyped, values: Untyped) -> ir.Value:
        return builder.load(_address(context, builder, signature, values), align=4, typ=_FLOATS)

    return _LANES(table, row, start), lower


@intrinsic
def _store(_: Untyped, table: Untyped, row: Untyped, start: Untyped, value: Untyped) -> Untyped:
    def lower(context: Untyped, builder: ir.IRBuilder, signature: Untyped, values: Untyped) -> None:
        vector = _as_lanes(context, builder, values[3], signature.args[3])
        builder.store(vector, _address(context, builder, signature, values), align=4)

    return types.none(table, row, start, value), lower


@intrinsic
def _keep_compact(_: Untyped) -> Untyped:
    def lower(context: Untyped, builder: ir.IRBuilder, *_: Untyped) -> None:
        builder.function.attributes.add("noinline")
        builder.function.attributes.add("optsize")

    return types.none(), lower


#: `keep_compact()`: the calling function is neither copied into its callers nor unrolled. Its loops are
#: short, so that would gain nothing, and take many seconds to compile.
keep_compact: Untyped = _keep_compact
#: `load(table, row, start)`: `table[row, start : start + 8]` of a C-ordered float32 array, unchecked.
load: Untyped = _load
#: `store(table, row, start, a)`: the same, to write.
store: Untyped = _store
