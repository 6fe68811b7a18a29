"""Writes LLVM IR as text, with Python's operators for arithmetic and `with` blocks for control flow."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

SCALARS = {"f32": "float", "f64": "double"}
_SUFFIXES = {"float": "f32", "double": "f64"}


def vector(lanes: int, element: str) -> str:
    return f"<{lanes} x {element}>"


def _binary(integer: str, real: str = "", swap: bool = False) -> Callable[[Any, Any], "Value"]:
    def operator(self: "Value", other: "Value | float") -> "Value":
        if self.type == "ptr":
            return self.code.emit("ptr", f"getelementptr i8, {self}, {self.code.value(other)}")
        a, b = (self.like(other), self) if swap else (self, self.like(other))
        op = real if self.is_real else integer
        return self.code.emit(self.retyped("i1") if "cmp" in op else self.type, f"{op} {a}, {b.name}")

    return operator


class Value:
    """Integers are signed, and `/` truncates them. A pointer plus an integer moves by bytes."""

    def __init__(self, code: "Function", type: str, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def element(self) -> str:
        return self.type.strip("<>").rpartition(" ")[2]

    @property
    def lanes(self) -> int:
        return int(self.type[1:].partition(" ")[0]) if self.type[0] == "<" else 0

    @property
    def is_real(self) -> bool:
        return self.element in _SUFFIXES

    @property
    def suffix(self) -> str:
        return (f"v{self.lanes}" if self.lanes else "") + _SUFFIXES.get(self.element, self.element)

    def retyped(self, element: str) -> str:
        return vector(self.lanes, element) if self.lanes else element

    def like(self, other: "Value | float") -> "Value":
        return self.code.value(other, self.type)

    def convert(self, op: str, element: str) -> "Value":
        return self.code.emit(self.retyped(element), f"{op} {self} to {self.retyped(element)}")

    def bits(self) -> "Value":
        """The same bits as integers, or as floats."""
        other = {"float": "i32", "double": "i64", "i32": "float", "i64": "double"}
        return self.convert("bitcast", other[self.element])

    def intrinsic(self, name: str, *others: "Value | float") -> "Value":
        return self.code.call(self.type, f"llvm.{name}.{self.suffix}", self, *map(self.like, others))

    def select(self, chosen: "Value | float", otherwise: "Value | float") -> "Value":
        like = next((side.type for side in (chosen, otherwise) if isinstance(side, Value)), "i64")
        return self.code.emit(
            like, f"select {self}, {self.code.value(chosen, like)}, {self.code.value(otherwise, like)}"
        )

    def min(self, other: "Value | float") -> "Value":
        """A NaN in `self` stays."""
        return (self > other).select(other, self)

    def max(self, other: "Value | float") -> "Value":
        return (self < other).select(other, self)

    def shuffle(self, other: "Value", picks: Sequence[int]) -> "Value":
        mask = f"{vector(len(picks), 'i32')} <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.code.emit(vector(len(picks), self.element), f"shufflevector {self}, {other}, {mask}")

    def only(self) -> "Value":
        """The scalar in a vector of one lane."""
        return self.code.emit(self.element, f"extractelement {self}, i32 0")

    def inserted(self, scalar: "Value", lane: int) -> "Value":
        return self.code.emit(self.type, f"insertelement {self}, {scalar}, i32 {lane}")

    def splat(self, lanes: int) -> "Value":
        """A scalar, or a vector of one lane, in every lane."""
        single = self if self.lanes else self.code.value(0, vector(1, self.type)).inserted(self, 0)
        return single.shuffle(single, [0] * lanes) if single.lanes != lanes else single

    def fold(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """All lanes combined into a vector of one."""
        half = self.lanes // 2
        if not half:
            return self
        return combine(self.shuffle(self, range(half)), self.shuffle(self, range(half, 2 * half))).fold(
            combine
        )

    def load(self, type: str = "i64") -> "Value":
        return self.code.emit(type, f"load {type}, {self}, align 1")

    def gather(self, element: str, indices: "Value") -> "Value":
        addresses = self.code.emit(indices.retyped("ptr"), f"getelementptr {element}, {self}, {indices}")
        zero = self.code.value(0, indices.retyped(element))
        name, everywhere = f"llvm.masked.gather.{zero.suffix}.v{zero.lanes}p0", indices.eq(indices)
        return self.code.call(zero.type, name, addresses, self.code.value(1, "i32"), everywhere, zero)

    def store(self, value: "Value") -> None:
        self.code.line(f"store {value}, {self}, align 1")

    def __neg__(self) -> "Value":
        return self.code.emit(self.type, f"fneg contract {self}") if self.is_real else 0 - self

    __add__, __radd__ = _binary("add", "fadd contract"), _binary("add", "fadd contract", swap=True)
    __sub__, __rsub__ = _binary("sub", "fsub contract"), _binary("sub", "fsub contract", swap=True)
    __mul__, __rmul__ = _binary("mul", "fmul contract"), _binary("mul", "fmul contract", swap=True)
    __truediv__, __rtruediv__ = _binary("sdiv", "fdiv"), _binary("sdiv", "fdiv", swap=True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("ashr")
    __lt__, __le__ = _binary("icmp slt", "fcmp olt"), _binary("icmp sle", "fcmp ole")
    __gt__, __ge__ = _binary("icmp sgt", "fcmp ogt"), _binary("icmp sge", "fcmp oge")
    eq, ne = _binary("icmp eq", "fcmp oeq"), _binary("icmp ne", "fcmp une")


class Variable:
    def __init__(self, first: Value) -> None:
        self.type = first.type
        self.address = first.code.allocate(first.type)
        self.set(first)

    def get(self) -> Value:
        return self.address.load(self.type)

    def set(self, value: Value | float) -> None:
        self.address.store(self.address.code.value(value, self.type))


class Module:
    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}

    def function(self, name: str, parameter_types: str, attributes: str = "") -> "Function":
        self.functions[name] = Function(self, name, parameter_types.split(), attributes)
        return self.functions[name]

    def __str__(self) -> str:
        outside = [line for name, line in self.declarations.items() if name not in self.functions]
        return "\n".join([*outside, *map(str, self.functions.values())])


class Function:
    """Set `result` for it to return a value."""

    def __init__(self, module: Module, name: str, parameters: Sequence[str], attributes: str) -> None:
        self.module, self.name, self.attributes = module, name, attributes
        self.parameters = [Value(self, type, f"%p{index}") for index, type in enumerate(parameters)]
        self.result: Value | None = None
        self._numbers = count()
        self._allocations: list[str] = []
        self._lines: list[str] = []

    def __str__(self) -> str:
        # Without a stated width LLVM splits 512-bit vectors on processors where it prefers shorter ones.
        attributes = f'nounwind "min-legal-vector-width"="512" {self.attributes}'
        returned = self.result.type if self.result else "void"
        head = f"define {returned} @{self.name}({', '.join(map(str, self.parameters))}) {attributes} {{"
        return "\n".join([head, *self._allocations, *self._lines, f"ret {self.result or 'void'}", "}"])

    def line(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, type: str, text: str) -> Value:
        value = Value(self, type, f"%v{next(self._numbers)}")
        self.line(f"{value.name} = {text}")
        return value

    def value(self, value: Value | float, type: str = "i64") -> Value:
        if isinstance(value, Value):
            return value
        constant = Value(self, type, "")
        if constant.element == "float":
            value = struct.unpack("f", struct.pack("f", value))[0]
        text = f"0x{struct.pack('>d', value).hex()}" if constant.is_real else str(int(value))
        constant.name = f"splat ({constant.element} {text})" if constant.lanes else text
        return constant

    def lane_numbers(self, lanes: int) -> Value:
        return Value(self, vector(lanes, "i32"), f"<{', '.join(f'i32 {lane}' for lane in range(lanes))}>")

    def table(self, numbers: Sequence[int]) -> Value:
        name = f"@table{len(self.module.declarations)}"
        items = ", ".join(f"i32 {number}" for number in numbers)
        self.module.declarations[name] = f"{name} = private constant [{len(numbers)} x i32] [{items}]"
        return Value(self, "ptr", name)

    def allocate(self, type: str) -> Value:
        address = Value(self, "ptr", f"%v{next(self._numbers)}")
        self._allocations.append(f"{address.name} = alloca {type}, align 64")
        return address

    def call(self, type: str, name: str, *args: Value | int) -> Value:
        values = [self.value(arg) for arg in args]
        self.module.declarations[name] = (
            f"declare {type} @{name}({', '.join(value.type for value in values)})"
        )
        text = f"call {type} @{name}({', '.join(map(str, values))})"
        if type != "void":
            return self.emit(type, text)
        self.line(text)
        return Value(self, type, "")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        label = f"if{next(self._numbers)}"
        self.line(f"br {condition}, label %{label}, label %{label}.end\n{label}:")
        yield
        self.line(f"br label %{label}.end\n{label}.end:")

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        label = f"while{next(self._numbers)}"
        self.line(f"br label %{label}\n{label}:")
        self.line(f"br {condition()}, label %{label}.body, label %{label}.end\n{label}.body:")
        yield
        self.line(f"br label %{label}\n{label}.end:")

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        index = Variable(self.value(start))
        with self.repeat(lambda: index.get() < stop):
            yield index.get()
            index.set(index.get() + step)

    def vectors(self, size: Value, lanes: int) -> Iterator[tuple[Value, int]]:
        """Writes the loop's body twice: for each whole vector, then for each element that is left."""
        with self.loop(0, size & -lanes, lanes) as index:
            yield index, lanes
        with self.loop(size & -lanes, size) as index:
            yield index, 1

    def switch(self, key: Value, cases: Sequence[int]) -> Iterator[int]:
        label = f"case{next(self._numbers)}"
        targets = " ".join(f"i64 {case}, label %{label}.{case}" for case in cases)
        self.line(f"switch {key}, label %{label}.end [{targets}]")
        for case in cases:
            self.line(f"{label}.{case}:")
            yield case
            self.line(f"br label %{label}.end")
        self.line(f"{label}.end:")


def ceiling(size: Value, part: Value | int) -> Value:
    """How many parts cover the size."""
    return (size + part - 1) / part


def share(size: Value, rank: Value, parts: Value | int) -> tuple[Value, Value]:
    """Where one of several nearly equal parts starts and ends. The last part is never the smallest."""
    return size * rank / parts, size * (rank + 1) / parts
