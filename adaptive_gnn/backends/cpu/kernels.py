"""The two CPU loop nests: one result per row, and one per edge.

A kernel runs over a range of rows or edges. Its words are the addresses in ``_ARRAYS``, the number
of edges, heads, depth and rows, the third ids if it reads them, the inputs, their pitches if it
takes those, and the constants.

A kernel is made for one shape or for any. Both do the same arithmetic in the same order.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from itertools import islice
from typing import NamedTuple

from llvmlite import ir

from adaptive_gnn.device.host.emitter import F64, I32, I64, TYPES, Value, begin_kernel, splat
from adaptive_gnn.ir.reducers import BY_NAME, MAX, SQUARES, Reducer
from cupy_kernels.computation import ITEM_BYTES, Computation

_ARRAYS = ("out", "ties", "offsets", "rows", "cols", "edge_ids")
_TILE_BYTES = 256
_UNROLLED_FEATURES = 192
_PREFETCH_DISTANCE = 16
_CACHE_LINE = 64


class Variant(NamedTuple):
    """All that a kernel is specialised on. Inputs and output have no 16-bit types."""

    computation: Computation
    heads: int
    depth: int
    index_dtype: str
    permuted: bool
    """The edges are not given in the order of their rows, and that matters to the kernel."""
    tile: int = 0
    """The features at a time of a kernel for any shape, whose ``heads`` and ``depth`` are 0."""
    pitched: bool = False
    """The kernel is told how far apart the rows of each input lie."""

    def for_any_shape(self) -> Variant:
        if self.computation.reduce in ("dot", "grid"):
            tile = _dot_tile(self.computation, self.depth)
        else:
            tile = max(n for n in (1, 4, 16, _widest_tile(self.computation)) if n <= self.depth)
        return self._replace(heads=0, depth=0, tile=tile)


def _widest_tile(computation: Computation) -> int:
    size = _TILE_BYTES // ITEM_BYTES[computation.real]
    if len(computation.reductions) > 1:
        return size // 4
    return size if computation.ties == "none" else size // 2


def _dot_tile(computation: Computation, depth: int) -> int:
    """The number of partial sums of a dot product, a power of two."""
    if depth.bit_count() == 1:
        return min(depth, _widest_tile(computation))
    return min(1 << depth.bit_length() - 1, 16 if depth < 128 else 32)


class _Tile(NamedTuple):
    """The features held in registers at once: several whole heads, or a part of one."""

    head: Value
    heads: int
    offset: Value
    depth: int

    @property
    def size(self) -> int:
        return self.heads * self.depth


class _Running(NamedTuple):
    """The variables of one reduction."""

    reducer: Reducer
    total: Value
    tie: Value


class _Builder:
    def __init__(self, variant: Variant) -> None:
        self.variant = variant
        self.computation = computation = variant.computation
        self.real, self.index = TYPES[computation.real], TYPES[variant.index_dtype]
        emit, words, begin, end = begin_kernel()
        self.emit = emit

        has_third = computation.reads("third")
        count = len(_ARRAYS) + 4 + has_third + computation.num_constants
        count += len(computation.inputs) * (1 + variant.pitched)
        values = iter([emit.read(words, I64, I64(i)) for i in range(count)])
        self.arrays = {name: next(values) for name in _ARRAYS}
        self.num_edges, self.heads, self.depth, self.num_rows = islice(values, 4)
        if has_third:
            self.arrays["thirds"] = next(values)
        if not variant.tile:
            self.heads, self.depth = I64(variant.heads), I64(variant.depth)
        self.inputs = [next(values) for _ in computation.inputs]
        self.pitches = [next(values) if variant.pitched else None for _ in computation.inputs]
        self.constants = [self._to_real(emit.bitcast(word, F64)) for word in values]
        with emit.loop(begin, end) as item:
            (self._edge if computation.per_edge else self._row)(item)
        emit.ret_void()

    def _to_real(self, value: Value) -> Value:
        return self._convert(value, self.real)

    def _convert(self, value: Value, scalar: Value) -> Value:
        is_vector = isinstance(value.type, ir.VectorType)
        kind = ir.VectorType(scalar, value.type.count) if is_vector else scalar
        return (self.emit.fpext if scalar == F64 else self.emit.fptrunc)(value, kind)

    def _id(self, array: str, position: Value) -> Value:
        return self.emit.sext(self.emit.read(self.arrays[array], self.index, position), I64)

    def _each_tile(self, visit: Callable[[_Tile], None], of_one_head: bool = False) -> None:
        emit, depth = self.emit, self.variant.depth
        heads = 1 if of_one_head else self.variant.heads
        size = _widest_tile(self.computation)

        def steps(total: int, step: int, body: Callable[[Value, int], None]) -> None:
            whole = total - total % step
            if whole:
                with emit.loop(I64(0), I64(whole), step) as start:
                    body(start, step)
            if total > whole:
                body(I64(whole), total - whole)

        if tile := self.variant.tile:
            with (
                emit.loop(I64(0), I64(1) if of_one_head else self.heads) as head,
                emit.loop(I64(0), self.depth, tile) as start,
            ):
                visit(self._tile_within(head, start, tile))
        elif depth <= size:
            steps(heads, size // depth, lambda head, n: visit(_Tile(head, n, I64(0), depth)))
        else:
            with emit.loop(I64(0), I64(heads)) as head:
                steps(depth, size, lambda offset, n: visit(_Tile(head, 1, offset, n)))

    def _tile_within(self, head: Value, start: Value, size: int) -> _Tile:
        """A head's last tile moves back, over features that the one before has had."""
        emit = self.emit
        last = emit.sub(self.depth, I64(size))
        return _Tile(head, 1, emit.select(emit.icmp_signed("<", start, last), start, last), size)

    def _locate(
        self, spread: str, row: Value, tile: _Tile, pitch: Value = None
    ) -> tuple[Value, list[int]]:
        """Where a tile starts in an input, and which value from there each feature takes."""
        emit, heads, depth = self.emit, self.heads, self.depth
        features = range(tile.size)
        if spread == "full":
            start = emit.add(emit.mul(tile.head, depth), tile.offset)
            width, lanes = emit.mul(heads, depth), list(features)
        elif spread == "head":
            start, width, lanes = tile.head, heads, [i // tile.depth for i in features]
        elif spread == "depth":
            start, width, lanes = tile.offset, depth, [i % tile.depth for i in features]
        else:
            start, width, lanes = I64(0), I64(1), [0] * tile.size
        return emit.add(emit.mul(row, width if pitch is None else pitch), start), lanes

    def _message(self, ids: dict[str, Value], tile: _Tile) -> Value:
        emit, reals = self.emit, ir.VectorType(self.real, tile.size)

        def leaf(name: str, slot: int) -> Value:
            if name == "const":
                return emit.repeat(self.constants[slot], tile.size)
            at, spread, dtype = self.computation.inputs[slot]
            row = I64(0) if at == "all" else ids[at]
            position, lanes = self._locate(spread, row, tile, self.pitches[slot])
            kind = ir.VectorType(TYPES[dtype], max(lanes) + 1)
            values = emit.pick(emit.read(self.inputs[slot], kind, position), lanes)
            if name == "picked":
                edge = emit.repeat(emit.trunc(ids["edge"], TYPES[dtype]), tile.size)
                return emit.icmp_signed("==", values, edge)
            if dtype == "bool":
                is_set = emit.icmp_unsigned("!=", values, splat(values.type, 0))
                return emit.select(is_set, splat(reals, 1.0), splat(reals, 0.0))
            return self._to_real(values)

        return emit.evaluate(self.computation.expr, reals, leaf)

    def _prefetch(self, position: Value, tile: _Tile, arrays: dict[str, str]) -> None:
        """Asks early for the rows that a later edge will gather through ``arrays``."""
        emit = self.emit
        ahead, last = emit.add(position, I64(_PREFETCH_DISTANCE)), emit.sub(self.num_edges, I64(1))
        ahead = emit.select(emit.icmp_signed("<", ahead, last), ahead, last)
        inputs = zip(self.inputs, self.pitches, self.computation.inputs, strict=True)
        for base, pitch, (at, spread, dtype) in inputs:
            if at in arrays:
                start, lanes = self._locate(spread, self._id(arrays[at], ahead), tile, pitch)
                for lane in range(0, max(lanes) + 1, _CACHE_LINE // ITEM_BYTES[dtype]):
                    emit.prefetch(emit.address(base, TYPES[dtype], emit.add(start, I64(lane))))

    def _store(self, position: Value, value: Value) -> None:
        out = self._convert(value, TYPES[self.computation.out_dtype])
        self.emit.write(self.arrays["out"], position, out)

    def _edge(self, edge: Value) -> None:
        emit, computation = self.emit, self.computation
        arrays = {at: f"{at}s" for at in ("row", "col", "third") if computation.reads(at)}
        ids = {"edge": edge} | {at: self._id(array, edge) for at, array in arrays.items()}
        scattered = {at: a for at, a in arrays.items() if at != "row" or self.variant.permuted}

        def keep(tile: _Tile) -> None:
            self._prefetch(edge, tile, scattered)
            self._store(self._locate("full", edge, tile)[0], self._message(ids, tile))

        def sum_heads(tile: _Tile) -> None:
            total = emit.variable(splat(ir.VectorType(self.real, tile.size), 0.0))
            with emit.loop(I64(0), self.heads) as head:
                self._add(total, ids, tile._replace(head=head), scattered)
            self._store(self._locate("depth", edge, tile)[0], emit.load(total))

        if computation.reduce == "dot":
            self._dots(ids, scattered)
        elif computation.reduce == "grid":
            self._sum_grid(ids, scattered)
        elif computation.reduce == "heads":
            self._each_tile(sum_heads, of_one_head=True)
        else:
            self._each_tile(keep)

    def _dots(self, ids: dict[str, Value], scattered: dict[str, str]) -> None:
        emit, edge, heads, depth = self.emit, ids["edge"], self.variant.heads, self.variant.depth
        size = self.variant.tile or _dot_tile(self.computation, depth)

        def finish(tile: _Tile, partial_sums: Value) -> None:
            sums = self._sum_heads(partial_sums, size)
            sums = emit.fadd(sums, splat(sums.type, 0.0))  # no sum is -0
            self._store(self._locate("head", edge, tile)[0], sums)

        def whole_heads(tile: _Tile) -> None:
            self._prefetch(edge, tile, scattered)
            finish(tile, self._message(ids, tile))

        if size == depth:
            self._each_tile(whole_heads)
        elif 0 < heads * depth <= _UNROLLED_FEATURES:
            self._prefetch(edge, _Tile(I64(0), heads, I64(0), depth), scattered)
            for head in map(I64, range(heads)):
                tiles = [_Tile(head, 1, I64(i), size) for i in range(0, depth - size + 1, size)]
                terms = [self._message(ids, tile) for tile in tiles]
                if depth % size:
                    terms.append(self._rest(ids, head, I64(len(tiles) * size), size))
                finish(tiles[0], reduce(emit.fadd, terms))
        else:
            with emit.loop(I64(0), self.heads) as head:
                total = emit.variable(splat(ir.VectorType(self.real, size), -0.0))
                self._add_head(total, ids, head, size, scattered)
                finish(_Tile(head, 1, I64(0), size), emit.load(total))

    def _sum_grid(self, ids: dict[str, Value], scattered: dict[str, str]) -> None:
        emit, size = self.emit, self.variant.tile or _dot_tile(self.computation, self.variant.depth)
        total = emit.variable(splat(ir.VectorType(self.real, size), 0.0))
        with emit.loop(I64(0), self.heads) as head:
            self._add_head(total, ids, head, size, scattered)
        self._store(ids["edge"], self._sum_heads(emit.load(total), size))

    def _add(
        self, total: Value, ids: dict[str, Value], tile: _Tile, scattered: dict[str, str]
    ) -> None:
        self._prefetch(ids["edge"], tile, scattered)
        self.emit.store(self.emit.fadd(self.emit.load(total), self._message(ids, tile)), total)

    def _add_head(
        self, total: Value, ids: dict[str, Value], head: Value, size: int, scattered: dict[str, str]
    ) -> None:
        """Adds a head's messages to ``size`` partial sums."""
        emit = self.emit
        whole = emit.and_(self.depth, I64(-size))
        with emit.loop(I64(0), whole, size) as start:
            self._add(total, ids, _Tile(head, 1, start, size), scattered)
        with emit.if_then(emit.icmp_signed("<", whole, self.depth)):
            rest = self._rest(ids, head, whole, size)
            emit.store(emit.fadd(emit.load(total), rest), total)

    def _rest(self, ids: dict[str, Value], head: Value, start: Value, size: int) -> Value:
        """The messages of a head's last tile, with -0, which adds nothing, before ``start``."""
        emit = self.emit
        tile = self._tile_within(head, start, size)
        repeated = emit.repeat(emit.trunc(emit.sub(start, tile.offset), I32), size)
        is_new = emit.icmp_signed(">=", repeated.type(list(range(size))), repeated)
        message = self._message(ids, tile)
        return emit.select(is_new, message, splat(message.type, -0.0))

    def _sum_heads(self, vector: Value, length: int) -> Value:
        """The sum of each run of ``length`` lanes, in an order that the number of runs leaves be.

        Runs are halved down to eight lanes, and then neighbours are added.
        """
        emit = self.emit
        if vector.type.count // length % 4 == 0:
            return emit.sum_runs(vector, length)
        while length > 8:
            length //= 2
            left = [lane for lane in range(vector.type.count) if not lane & length]
            right = [lane + length for lane in left]
            vector = emit.fadd(emit.pick(vector, left), emit.pick(vector, right))
        lanes = range(vector.type.count)
        for distance in (1, 2, 4)[: length.bit_length() - 1]:
            vector = emit.fadd(vector, emit.pick(vector, [lane ^ distance for lane in lanes]))
        return emit.pick(vector, list(lanes[::length]))

    def _row(self, row: Value) -> None:
        begin, end = self._id("offsets", row), self._id("offsets", self.emit.add(row, I64(1)))
        self._each_tile(lambda tile: self._reduce_tile(row, begin, end, tile))

    def _reduce_tile(self, row: Value, begin: Value, end: Value, tile: _Tile) -> None:
        emit, computation = self.emit, self.computation
        reals, integers = (ir.VectorType(kind, tile.size) for kind in (self.real, self.index))
        no_tie = splat(integers, -1 if computation.ties == "first" else 0)
        running = [
            _Running(reducer, emit.variable(splat(reals, reducer.identity)), emit.variable(no_tie))
            for reducer in map(BY_NAME.__getitem__, computation.reductions)
        ]
        arrays = {at: f"{at}s" for at in ("col", "third") if computation.reads(at)}
        if self.variant.permuted:
            arrays["edge"] = "edge_ids"
        with emit.loop(begin, end) as position:
            self._prefetch(position, tile, arrays)
            ids = {"row": row, "edge": position}
            ids |= {at: self._id(array, position) for at, array in arrays.items()}
            message = self._message(ids, tile)
            for reducer, total, tie in running:
                if reducer.is_extreme:
                    self._keep_extreme(reducer, total, tie, message, ids["edge"])
                else:
                    term = emit.fmul(message, message) if reducer is SQUARES else message
                    emit.store(getattr(emit, f"f{reducer.combine}")(emit.load(total), term), total)
        for place, each in enumerate(running):
            own_row = emit.add(row, emit.mul(self.num_rows, I64(place)))
            self._write_tile(each, own_row, emit.sub(end, begin), tile)

    def _write_tile(self, running: _Running, row: Value, degree: Value, tile: _Tile) -> None:
        emit, computation, (reducer, total, tie) = self.emit, self.computation, running
        reals, integers = (ir.VectorType(kind, tile.size) for kind in (self.real, self.index))
        result = emit.load(total)
        if reducer.is_average:
            result = emit.fdiv(result, emit.repeat(emit.sitofp(degree, self.real), tile.size))
        zeros = splat(reals, 0.0)
        is_empty = emit.icmp_signed("==", degree, I64(0))
        result = emit.select(is_empty, splat(reals, reducer.empty), result)
        target = self._locate("full", row, tile)[0]
        self._store(target, result)
        if computation.ties != "none" and reducer.is_extreme:
            ties = emit.load(tie)
            if computation.ties == "share":
                ties = emit.add(ties, emit.zext(emit.fcmp_ordered("==", result, zeros), integers))
                ties = emit.select(
                    emit.fcmp_ordered("==", result, result), ties, splat(integers, 0)
                )
            emit.write(self.arrays["ties"], target, ties)

    def _keep_extreme(
        self, reducer: Reducer, total: Value, tie: Value, message: Value, edge: Value
    ) -> None:
        """NaN beats every number. Edges come in their given order, so the first winner stays."""
        emit, computation = self.emit, self.computation
        best, ties = emit.load(total), emit.load(tie)
        beats = emit.fcmp_unordered(">" if reducer is MAX else "<", message, best)
        wins = emit.and_(beats, emit.fcmp_ordered("==", best, best))
        emit.store(emit.select(wins, message, best), total)
        if computation.ties == "first":
            wins = emit.or_(wins, emit.icmp_signed("<", ties, splat(ties.type, 0)))
            edges = emit.repeat(emit.trunc(edge, self.index), ties.type.count)
            emit.store(emit.select(wins, edges, ties), tie)
        elif computation.ties == "share":
            ties = emit.add(ties, emit.zext(emit.fcmp_ordered("==", message, best), ties.type))
            emit.store(emit.select(wins, splat(ties.type, 1), ties), tie)


def operator_module(variant: Variant) -> ir.Module:
    return _Builder(variant).emit.module
