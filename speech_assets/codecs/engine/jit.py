"""Compiles Python functions over arrays into vector code for this processor, with LLVM.

A kernel is traced: it runs once on stand-ins for its arrays, and their operators record instructions.
Python's own loops and conditions therefore unroll and vanish, and only `Trace.range` is a loop at run time.
LLVM may not reorder the arithmetic, so a result depends on nothing but the kernel and its inputs.
"""

import ctypes
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir

BFLOAT16 = np.dtype(np.uint16)
"""numpy has no such type, so arrays hold its bits."""

_INDEX, _WORD, _HALF_WORD, _FLOAT = ir.IntType(64), ir.IntType(32), ir.IntType(16), ir.FloatType()


class _Bfloat16Type(ir.Type):
    """LLVM has it, and llvmlite does not."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT16 = _Bfloat16Type()


@dataclass(frozen=True)
class Processor:
    name: str
    features: str
    lanes: int
    """float32 values in a vector."""
    registers: int
    multiplies_bfloat16: bool = False


@cache
def processor() -> Processor:
    has = binding.get_host_cpu_features()
    if has.get("avx512f"):
        lanes, registers = 16, 32
    elif has.get("avx"):
        lanes, registers = 8, 16
    else:
        lanes, registers = 4, 32  # Arm's Neon
    return Processor(
        binding.get_host_cpu_name(), has.flatten(), lanes, registers, has.get("avx512bf16", False)
    )


class Trace:
    """The function being recorded. Its values are llvmlite's: 64-bit indices, and vectors of float32."""

    def __init__(self, builder: ir.IRBuilder, lanes: int) -> None:
        self.builder, self.lanes = builder, lanes
        self.floats, self.words = ir.VectorType(_FLOAT, lanes), ir.VectorType(_WORD, lanes)

    def range(self, stop: "Index", step: int = 1) -> Iterator["Index"]:
        """A loop at run time, whose body is traced once. `stop` must be positive."""
        builder, before = self.builder, self.builder.block
        body = builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        counter = builder.phi(_INDEX)
        counter.add_incoming(_INDEX(0), before)
        yield Index(builder, counter)
        following, after = builder.add(counter, _INDEX(step)), builder.append_basic_block()
        counter.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, stop.value), body, after)
        builder.position_at_end(after)

    def constant(self, number: "Vector | float") -> "Vector":
        return (
            number if isinstance(number, Vector) else Vector(self, self.floats([float(number)] * self.lanes))
        )

    def call(self, intrinsic: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        return self.builder.call(self.builder.module.declare_intrinsic(intrinsic, (), signature), operands)


@dataclass(frozen=True)
class Index:
    builder: ir.IRBuilder
    value: ir.Value

    def __add__(self, other: "Index | int") -> "Index":
        return Index(self.builder, self.builder.add(self.value, _index(other), flags=["nsw"]))

    def __mul__(self, other: "Index | int") -> "Index":
        return Index(self.builder, self.builder.mul(self.value, _index(other), flags=["nsw"]))

    def __floordiv__(self, other: "Index | int") -> "Index":
        return Index(self.builder, self.builder.udiv(self.value, _index(other)))

    def at_most(self, limit: "Index") -> "Index":
        below = self.builder.icmp_signed("<", self.value, limit.value)
        return Index(self.builder, self.builder.select(below, self.value, limit.value))


@dataclass(frozen=True)
class Vector:
    trace: Trace
    value: ir.Value

    def __add__(self, other: "Vector | float") -> "Vector":
        return self._with(self.trace.builder.fadd(self.value, self.trace.constant(other).value))

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self._with(self.trace.builder.fsub(self.value, self.trace.constant(other).value))

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self._with(self.trace.builder.fmul(self.value, self.trace.constant(other).value))

    def times_plus(self, factor: "Vector | float", addend: "Vector | float") -> "Vector":
        return self._call("fmuladd", self.trace.constant(factor), self.trace.constant(addend))

    def pairs_times_plus(self, factor: "Vector", addend: "Vector") -> "Vector":
        """The same where each lane of both factors holds two bfloat16, whose products are added."""
        trace = self.trace
        pairs = ir.VectorType(_BFLOAT16, 2 * trace.lanes)
        factors = [trace.builder.bitcast(each.value, pairs) for each in (self, factor)]
        return self._with(
            trace.call("llvm.x86.avx512bf16.dpbf16ps.512", trace.floats, addend.value, *factors)
        )

    def nearest_integer(self) -> "Vector":
        return self._call("rint")

    def clamped(self, side: str, limit: float) -> "Vector":
        """The limit wherever the value lies on that side of it, `<` or `>`. NaN stays NaN."""
        builder, bound = self.trace.builder, self.trace.constant(limit).value
        return self._with(builder.select(builder.fcmp_ordered(side, self.value, bound), bound, self.value))

    def two_to_the(self) -> "Vector":
        """2ⁿ for integers from -126 to 127. Adding 2²³ leaves the biased exponent in the lowest bits."""
        return self._from_bits(self.trace.builder.shl((self + (2**23 + 127))._bits(), self._word(23)))

    def nearest_bfloat16(self) -> "Vector":
        builder = self.trace.builder
        return self._from_bits(
            builder.and_(builder.add(self._bits(), self._word(2**15)), self._word(-(2**16)))
        )

    def upper_halves(self) -> ir.Value:
        builder, halves = self.trace.builder, ir.VectorType(_HALF_WORD, self.trace.lanes)
        return builder.trunc(builder.lshr(self._bits(), self._word(16)), halves)

    def _call(self, name: str, *others: "Vector") -> "Vector":
        operands = [each.value for each in (self, *others)]
        return self._with(
            self.trace.call(f"llvm.{name}.v{self.trace.lanes}f32", self.trace.floats, *operands)
        )

    def _bits(self) -> ir.Value:
        return self.trace.builder.bitcast(self.value, self.trace.words)

    def _from_bits(self, bits: ir.Value) -> "Vector":
        return self._with(self.trace.builder.bitcast(bits, self.trace.floats))

    def _word(self, number: int) -> ir.Value:
        return self.trace.words([number] * self.trace.lanes)

    def _with(self, value: ir.Value) -> "Vector":
        return Vector(self.trace, value)


class Variable:
    """A vector that a loop changes."""

    def __init__(self, initial: Vector) -> None:
        self._trace = trace = initial.trace
        with trace.builder.goto_entry_block():
            self._slot = trace.builder.alloca(trace.floats)
        self.set(initial)

    def get(self) -> Vector:
        return Vector(self._trace, self._trace.builder.load(self._slot))

    def set(self, vector: Vector) -> None:
        self._trace.builder.store(vector.value, self._slot)


Place = tuple[Index | int, ...]


class Array:
    """An array whose last axis is contiguous. An item is the vector that starts there, unchecked."""

    def __init__(self, trace: Trace, dtype: np.dtype, n_axes: int, numbers: Iterator[Index]) -> None:
        self._trace, self._dtype, self._start = trace, dtype, next(numbers)
        self.shape = list(itertools.islice(numbers, n_axes))
        self._strides = list(itertools.islice(numbers, n_axes - 1))

    def __getitem__(self, place: Place) -> Vector:
        return Vector(
            self._trace, self._trace.builder.load(self._pointer(place, self._trace.floats), align=4)
        )

    def __setitem__(self, place: Place, vector: Vector) -> None:
        value = vector.upper_halves() if self._dtype == BFLOAT16 else vector.value
        self._trace.builder.store(value, self._pointer(place, value.type), align=self._dtype.itemsize)

    def repeated(self, *place: Index | int) -> Vector:
        """One value in every lane."""
        builder, floats = self._trace.builder, self._trace.floats
        first = builder.insert_element(floats(None), builder.load(self._pointer(place, _FLOAT)), _WORD(0))
        return Vector(self._trace, builder.shuffle_vector(first, first, self._trace.words(None)))

    def prefetch(self, *place: Index | int) -> None:
        """Starts to bring a place into the second-level cache. It may lie outside the array."""
        pointer = self._pointer(place, ir.IntType(8))
        self._trace.call("llvm.prefetch.p0", ir.VoidType(), pointer, _WORD(0), _WORD(2), _WORD(1))

    def _pointer(self, place: Place, to: ir.Type) -> ir.Value:
        builder, address = self._trace.builder, self._start
        for stride, index in zip(self._strides, place[:-1], strict=True):
            address += stride * index
        item = ir.IntType(8 * self._dtype.itemsize)
        row = builder.inttoptr(address.value, item.as_pointer())
        return builder.bitcast(builder.gep(row, [_index(place[-1])]), to.as_pointer())


def bind(kernel: Callable[..., None], *arrays: np.ndarray, **settings: Any) -> Callable[[], None]:
    """`kernel(trace, *arrays, **settings)`, ready to be run any number of times on these arrays.

    It is compiled once for each choice of settings, whatever the arrays' shapes and strides.
    """
    kinds = tuple((array.dtype, array.ndim) for array in arrays)
    function, _ = _compiled(kernel, kinds, tuple(settings.items()), processor())
    numbers = [
        number for array in arrays for number in (array.ctypes.data, *array.shape, *array.strides[:-1])
    ]
    argument = (ctypes.c_int64 * len(numbers))(*numbers)
    return lambda kept_alive=arrays: function(argument)  # type: ignore[misc]


@cache
def _compiled(
    kernel: Callable[..., None], kinds: tuple, settings: tuple, target: Processor
) -> tuple[Callable[..., None], binding.ExecutionEngine]:
    """The function, and the owner of its memory."""
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [_INDEX.as_pointer()]), "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    trace = Trace(builder, target.lanes)
    pointers = (builder.gep(function.args[0], [_INDEX(position)]) for position in itertools.count())
    numbers = (Index(builder, builder.load(pointer)) for pointer in pointers)
    kernel(trace, *[Array(trace, dtype, n_axes, numbers) for dtype, n_axes in kinds], **dict(settings))
    builder.ret_void()

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        target.name, target.features, jit=True
    )
    module = binding.parse_assembly(str(function.module))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    tuning = binding.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("kernel")), engine


def _index(index: Index | int) -> ir.Value:
    return index.value if isinstance(index, Index) else _INDEX(index)
