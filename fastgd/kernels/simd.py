"""Explicit vector code for the two things done to dense data: dot products and weighted sums.

LLVM's own vectoriser ends every row with a scalar tail, which is most of a narrow row. Here the
tail is one masked load, eight lines share each load of the other operand, and float32 and integers
are widened in registers. The vectors are generic LLVM, which is lowered to whatever the CPU has.

Matrix lines are never read past their end. Other vectors must be padded to a multiple of `PAD`.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastgd.jit import cpu_features, intrinsic

PAD = 8
_GROUP = 8
_DOUBLE, _INT, _INT32 = ir.DoubleType(), ir.IntType(64), ir.IntType(32)


class Lines(NamedTuple):
    """`matrix[order[first + t], offset : offset + length]` for t < count."""

    matrix: Any
    order: Any  # None: the lines as they lie
    first: int
    count: int  # type: ignore[assignment]
    offset: int
    length: int
    lines_ahead: int  # what to prefetch meanwhile: this many lines further on,
    offset_ahead: int  # and this much further along them


def _call(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _prefetch(builder: Any, pointer: Any) -> None:
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INT32(0), _INT32(3), _INT32(1)])


def _entry(context: Any, b: Any, array: Any, kind: Any, position: Any, held: bool) -> Any:
    if held:
        last = b.sub(array.nitems, _INT(1))
        position = b.select(b.icmp_signed("<", position, last), position, last)
    return context.cast(b, b.load(b.gep(array.data, [position])), kind.dtype, types.int64)


class _Emitter:
    """Writes the loops over `Lines`, the first argument of an intrinsic."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.b, self.kinds, self.args = context, builder, signature.args, args
        # Eight accumulators have to fit in the registers.
        self.lanes = 8 if "+avx512f" in cpu_features() else 4
        self.zeros = ir.VectorType(_DOUBLE, self.lanes)([0.0] * self.lanes)
        kinds, fields = signature.args[0].types, cgutils.unpack_tuple(builder, args[0])
        self.matrix = context.make_array(kinds[0])(context, builder, fields[0])
        self.order_kind = kinds[1]
        self.order = None
        if kinds[1] != types.none:
            self.order = context.make_array(kinds[1])(context, builder, fields[1])
        self.first, self.count, self.offset, self.length, self.lines_ahead, self.offset_ahead = (
            context.cast(builder, field, kind, types.int64)
            for field, kind in zip(fields[2:], kinds[2:], strict=True)
        )
        # The last vector holds from one element up to a full set, so it always exists.
        self.tail = builder.and_(builder.sub(self.length, _INT(1)), _INT(-self.lanes))
        lane_numbers = ir.VectorType(_INT, self.lanes)(list(range(self.lanes)))
        in_tail = self.splat(builder.sub(self.length, self.tail))
        self.tail_mask = builder.icmp_signed("<", lane_numbers, in_tail)

    def data(self, argument: int) -> Any:
        kind = self.kinds[argument]
        return self.context.make_array(kind)(self.context, self.b, self.args[argument]).data

    def lines(self, t: Any, extras: range, ahead: bool = False, held: bool = False) -> list[Any]:
        """Pointers to lines t + extra. Looking `ahead`, or if `held`, `order` is not overrun."""
        b, width = self.b, self.b.extract_value(self.matrix.shape, 1)
        position, start = b.add(self.first, t), b.gep(self.matrix.data, [self.offset])
        if ahead:
            position, start = b.add(position, self.lines_ahead), b.gep(start, [self.offset_ahead])
        if self.order is None:
            start = b.gep(start, [b.mul(position, width)])
            return [b.gep(start, [b.mul(width, _INT(extra))]) for extra in extras]
        rows = [
            _entry(
                self.context,
                b,
                self.order,
                self.order_kind,
                b.add(position, _INT(extra)),
                ahead or held,
            )
            for extra in extras
        ]
        return [b.gep(start, [b.mul(row, width)]) for row in rows]

    def groups(self) -> Iterator[tuple[Any, int]]:
        """The body for lines t to t + size: eight at a time, then one at a time."""
        whole = self.b.and_(self.count, _INT(-_GROUP))
        for start, stop, size in ((_INT(0), whole, _GROUP), (whole, self.count, 1)):
            with cgutils.for_range_slice(self.b, start, stop, _INT(size)) as (t, _):
                yield t, size

    def vectors(
        self, t: Any, size: int, fetch: range, centres: Any = None
    ) -> Iterator[tuple[Any, Any, list[Any]]]:
        """The body for one vector from each line, given its position and mask.

        Lines `fetch` ahead are prefetched in step, which keeps memory busy without flooding it.
        `centres(j)`, one vector per line, turns the values into squared deviations.
        """
        b = self.b
        lines = self.lines(t, range(size), held=size == 2)
        coming = self.lines(t, fetch, ahead=True)

        def step(j: Any, mask: Any) -> tuple[Any, Any, list[Any]]:
            for line in coming:
                _prefetch(b, b.gep(line, [j]))
            values = [self.load(line, j, mask) for line in lines]
            if centres is not None:
                values = [
                    self.keep(b.fsub(x, c), mask) for x, c in zip(values, centres(j), strict=True)
                ]
                values = [b.fmul(x, x) for x in values]
            return j, mask, values

        with cgutils.for_range_slice(b, _INT(0), self.tail, _INT(self.lanes)) as (j, _):
            yield step(j, None)
        if self.order is not None:  # a masked load waits even for cache lines that it masks out
            for line in coming:
                _prefetch(b, b.gep(line, [b.add(self.tail, _INT(self.lanes - 1))]))
        yield step(self.tail, self.tail_mask)

    def centres(self, t: Any, size: int) -> Any:
        """From the optional 4th and 5th arguments: a centre per position, or one per line."""
        if self.kinds[3] != types.none:
            return lambda j: [self.load(self.data(3), j)] * size
        if self.kinds[4] != types.none:
            per_line = [self.broadcast(self.data(4), t, extra) for extra in range(size)]
            return lambda j: per_line
        return None

    def _vector_at(self, pointer: Any, j: Any) -> Any:
        kind = ir.VectorType(pointer.type.pointee, self.lanes)
        return self.b.bitcast(self.b.gep(pointer, [j]), kind.as_pointer())

    def load(self, pointer: Any, j: Any, mask: Any = None) -> Any:
        address = self._vector_at(pointer, j)
        kind, entry = address.type.pointee, pointer.type.pointee
        if mask is None:
            value = self.b.load(address, align=1)
        else:
            name = f"llvm.masked.load.v{self.lanes}{entry.intrinsic_name}.p0"
            value = _call(self.b, name, kind, [address, _INT32(1), mask, kind(None)])
        if isinstance(entry, ir.IntType):  # only the matrix can hold integers
            signed = self.kinds[0].types[0].dtype.signed
            return (self.b.sitofp if signed else self.b.uitofp)(value, self.zeros.type)
        return value if entry == _DOUBLE else self.b.fpext(value, self.zeros.type)

    def add_to(self, pointer: Any, j: Any, value: Any) -> None:
        self.store(pointer, j, self.b.fadd(self.load(pointer, j), value))

    def store(self, pointer: Any, j: Any, value: Any, mask: Any = None) -> None:
        address = self._vector_at(pointer, j)
        if mask is None:
            self.b.store(value, address, align=1)
        else:
            name = f"llvm.masked.store.v{self.lanes}f64.p0"
            _call(self.b, name, ir.VoidType(), [value, address, _INT32(1), mask])

    def keep(self, value: Any, mask: Any) -> Any:
        return value if mask is None else self.b.select(mask, value, self.zeros)

    def shuffle(self, a: Any, b: Any, picks: Any) -> Any:
        return self.b.shuffle_vector(a, b, ir.VectorType(_INT32, len(picks))(list(picks)))

    def splat(self, scalar: Any) -> Any:
        empty = ir.VectorType(scalar.type, self.lanes)(None)
        return self.shuffle(
            self.b.insert_element(empty, scalar, _INT32(0)), empty, [0] * self.lanes
        )

    def broadcast(self, pointer: Any, t: Any, extra: int) -> Any:
        scalar = self.b.load(self.b.gep(pointer, [self.b.add(t, _INT(extra))]))
        return self.splat(scalar if scalar.type == _DOUBLE else self.b.fpext(scalar, _DOUBLE))

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        return _call(self.b, f"llvm.fmuladd.v{self.lanes}f64", a.type, [a, b, c])

    def sum_each(self, vectors: list[Any]) -> list[Any]:
        """Vectors of the sums of `vectors`: one shared tree, in place of a chain for each."""
        both = range(2 * self.lanes)
        for _ in range(self.lanes.bit_length() - 1):
            vectors = [
                self.b.fadd(self.shuffle(a, b, both[::2]), self.shuffle(a, b, both[1::2]))
                for a, b in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors

    def dot_one(self, t: Any, fetch: range, centres: Any = None) -> Any:
        b = self.b
        # Two sums take turns, which halves the chain of dependent operations.
        sums = [cgutils.alloca_once_value(b, self.zeros) for _ in range(2)]
        for j, mask, (x,) in self.vectors(t, 1, fetch, centres):
            older, newer = b.load(sums[0]), b.load(sums[1])
            b.store(newer, sums[0])
            b.store(
                self.multiply_add(x, self.keep(self.load(self.data(1), j), mask), older), sums[1]
            )
        return self.sum_lanes(b.fadd(b.load(sums[0]), b.load(sums[1])))

    def sum_lanes(self, total: Any) -> Any:
        b = self.b
        while (n := total.type.count) > 1:
            halves = [self.shuffle(total, total, range(n)[k : k + n // 2]) for k in (0, n // 2)]
            total = b.fadd(*halves)
        return b.extract_element(total, _INT32(0))


def _share_of_prefetching(emit: _Emitter, size: int, parity: int) -> range:
    """A block is visited by `add_dots` and by `add_weighted`, so each fetches half of the next."""
    if emit.kinds[3] != types.none or emit.kinds[4] != types.none:
        return range(0)
    return range(parity, size, 2)


@intrinsic
def add_dots(
    typing_context: Any, lines: Any, vector: Any, out: Any, along: Any, across: Any
) -> Any:
    """out[t] += line t . vector.

    With centres `along` each line or `across` the lines, squared deviations replace the values.
    """

    def generate(context: Any, b: Any, signature: Any, args: Any) -> None:
        emit = _Emitter(context, b, signature, args)
        for t, size in emit.groups():
            fetch, centres = _share_of_prefetching(emit, size, 0), emit.centres(t, size)
            if size == 1:
                slot, dot = b.gep(emit.data(2), [t]), emit.dot_one(t, fetch, centres)
                b.store(b.fadd(b.load(slot), dot), slot)
                continue
            sums = [cgutils.alloca_once_value(b, emit.zeros) for _ in range(size)]
            for j, mask, values in emit.vectors(t, size, fetch, centres):
                other = emit.keep(emit.load(emit.data(1), j), mask)
                for x, slot in zip(values, sums, strict=True):
                    b.store(emit.multiply_add(x, other, b.load(slot)), slot)
            for k, totals in enumerate(emit.sum_each([b.load(slot) for slot in sums])):
                emit.add_to(emit.data(2), b.add(t, _INT(k * emit.lanes)), totals)

    return types.void(lines, vector, out, along, across), generate


@intrinsic
def add_weighted(
    typing_context: Any, lines: Any, factors: Any, out: Any, along: Any, across: Any
) -> Any:
    """out += the sum over t of factors[t] * line t. Centres act as in `add_dots`."""

    def generate(context: Any, b: Any, signature: Any, args: Any) -> None:
        emit = _Emitter(context, b, signature, args)
        for t, size in emit.groups():
            factors = [emit.broadcast(emit.data(1), t, extra) for extra in range(size)]
            fetch = _share_of_prefetching(emit, size, 1)
            for j, _, values in emit.vectors(t, size, fetch, emit.centres(t, size)):
                # `out` joins last, so the next group need not wait for this chain.
                total = b.fmul(values[0], factors[0])
                for x, factor in zip(values[1:], factors[1:], strict=True):
                    total = emit.multiply_add(x, factor, total)
                emit.add_to(emit.data(2), j, total)

    return types.void(lines, factors, out, along, across), generate


@intrinsic
def dot_line(typing_context: Any, lines: Any, vector: Any) -> Any:
    """The first line . vector."""

    def generate(context: Any, b: Any, signature: Any, args: Any) -> Any:
        return _Emitter(context, b, signature, args).dot_one(_INT(0), range(1))

    return types.float64(lines, vector), generate


@intrinsic
def add_line(typing_context: Any, lines: Any, factor: Any, out: Any) -> Any:
    """out += factor * the first line."""

    def generate(context: Any, b: Any, signature: Any, args: Any) -> None:
        emit = _Emitter(context, b, signature, args)
        factor = emit.splat(args[1])
        for j, _, (x,) in emit.vectors(_INT(0), 1, range(0)):
            emit.add_to(emit.data(2), j, b.fmul(x, factor))

    return types.void(lines, types.float64, out), generate


@intrinsic
def add_line_and_dot_next(typing_context: Any, lines: Any, factor: Any, vector: Any) -> Any:
    """vector += factor * the first line, and return the next line in `order` . the new vector.

    That is next . old vector + factor * (next . first), and neither dot waits for the factor.
    """

    def generate(context: Any, b: Any, signature: Any, args: Any) -> Any:
        emit = _Emitter(context, b, signature, args)
        factor = emit.splat(args[1])
        sums = [cgutils.alloca_once_value(b, emit.zeros) for _ in range(2)]
        for j, _, (first, following) in emit.vectors(_INT(0), 2, range(1)):
            for other, slot in zip((emit.load(emit.data(2), j), first), sums, strict=True):
                b.store(emit.multiply_add(following, other, b.load(slot)), slot)
            emit.add_to(emit.data(2), j, b.fmul(first, factor))
        old, overlap = (emit.sum_lanes(b.load(slot)) for slot in sums)
        return b.fadd(old, b.fmul(args[1], overlap))

    return types.float64(lines, types.float64, vector), generate


@intrinsic
def put_centred(typing_context: Any, lines: Any, factors: Any, out: Any, centre: Any) -> Any:
    """out[t, :length] = factors[t] * (line t - centre). Nothing here needs padding."""

    def generate(context: Any, b: Any, signature: Any, args: Any) -> None:
        emit = _Emitter(context, b, signature, args)
        width = b.extract_value(context.make_array(out)(context, b, args[2]).shape, 1)
        with cgutils.for_range(b, emit.count) as loop:
            factor = emit.broadcast(emit.data(1), loop.index, 0)
            target = b.gep(emit.data(2), [b.mul(loop.index, width)])
            for j, mask, (x,) in emit.vectors(loop.index, 1, range(1)):
                emit.store(
                    target, j, b.fmul(factor, b.fsub(x, emit.load(emit.data(3), j, mask))), mask
                )

    return types.void(lines, factors, out, centre), generate


@intrinsic
def add_products(typing_context: Any, lines: Any, out: Any) -> Any:
    """out += the sum of each line's outer product, in the tiles on and below the diagonal.

    The lines and `out` share one padded length. BLAS is several times slower on narrow ones.
    """

    def generate(context: Any, b: Any, signature: Any, args: Any) -> None:
        emit = _Emitter(context, b, signature, args)
        with (
            cgutils.for_range_slice(b, _INT(0), emit.length, _INT(_GROUP)) as (i, _),
            cgutils.for_range_slice(b, _INT(0), b.add(i, _INT(_GROUP)), _INT(emit.lanes)) as (j, _),
        ):
            sums = [cgutils.alloca_once_value(b, emit.zeros) for _ in range(_GROUP)]
            with cgutils.for_range(b, emit.count) as loop:
                (line,) = emit.lines(loop.index, range(1))
                x = emit.load(line, j)
                for k, slot in enumerate(sums):
                    b.store(emit.multiply_add(emit.broadcast(line, i, k), x, b.load(slot)), slot)
            for k, slot in enumerate(sums):
                row = b.gep(emit.data(1), [b.mul(b.add(i, _INT(k)), emit.length)])
                emit.add_to(row, j, b.load(slot))

    return types.void(lines, out), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """Ask for `array.flat[position]` ahead of its use. No position can fault."""

    def generate(context: Any, b: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, b, args[0]).data
        _prefetch(b, b.gep(data, [args[1]]))

    return types.void(array, types.int64), generate


@intrinsic
def value_at(typing_context: Any, array: Any, position: Any) -> Any:
    """The number `position` entries from the start of `array`, which may be in another array."""

    def generate(context: Any, b: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, b, args[0]).data
        return context.cast(b, b.load(b.gep(data, [args[1]])), array.dtype, types.float64)

    return types.float64(array, types.int64), generate


@intrinsic
def row_at(typing_context: Any, order: Any, position: Any) -> Any:
    """order[position], held at the last entry so that looking ahead is safe; None is 0, 1, ..."""

    def generate(context: Any, b: Any, signature: Any, args: Any) -> Any:
        if order == types.none:
            return args[1]
        array = context.make_array(order)(context, b, args[0])
        return _entry(context, b, array, order, args[1], held=True)

    return types.int64(order, types.int64), generate
