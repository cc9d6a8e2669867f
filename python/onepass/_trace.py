"""Writes a function down as a chain, by calling it with stand-ins for its arrays."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from . import _core
from ._frameworks import is_number

_KNOWN = "a chain takes onepass's 11 elementwise functions, + - * / ** abs, and numbers"
_OPERATORS = ("add", "subtract", "multiply", "divide", "power")


class Record:
    def __init__(self, name: str, inputs: Sequence[str]) -> None:
        self.name = name
        self.inputs = inputs
        self.steps: list[tuple[int, int, int, float]] = []
        self.operations = 0

    def refuse(self, what: str) -> NoReturn:
        raise TypeError(f"{self.name}: the function {what}")

    def refuse_unknown(self, what: str) -> NoReturn:
        self.refuse(_unknown(what))

    def index(self, value: object) -> int:
        if isinstance(value, Traced):
            if value._record is not self:
                self.refuse("uses a value from another fused function")
            return value._index
        # A function of numbers alone, as in op.log(2), gives a NumPy array of rank 0.
        if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
            value = value[()]  # type: ignore[index]
        if not is_number(value):
            self.refuse(
                f"has a {type(value).__name__} where it needs a number or one of its own values. "
                "Pass arrays as arguments"
            )
        self.steps.append((_core.formulas["constant"], 0, 0, float(value)))  # type: ignore[arg-type]
        return len(self.inputs) + len(self.steps) - 1

    def step(self, formula: str, *operands: object) -> Traced:
        self.operations += 1
        if self.operations > _core.max_chain_steps:
            raise ValueError(
                f"{self.name}: the function has more than {_core.max_chain_steps} operations, "
                "which is the limit"
            )
        if formula == "relu" and operands[1] is None:
            operands = (operands[0], math.inf)
        indices = [self.index(operand) for operand in operands]
        self.steps.append((_core.formulas[formula], indices[0], indices[-1], 0.0))
        return Traced(self, len(self.inputs) + len(self.steps) - 1)


def _operator(formula: str, reflected: bool = False) -> Callable[[Traced, Any], Traced]:
    def method(self: Traced, other: Any) -> Traced:
        return self._record.step(formula, *((other, self) if reflected else (self, other)))

    return method


def _refusal(what: str) -> Callable[..., NoReturn]:
    def method(self: Traced, *_: Any, **__: Any) -> NoReturn:
        self._record.refuse(what)

    return method


def _unknown(what: str) -> str:
    return f"calls something unknown, {what}; {_KNOWN}"


class Traced:
    """Stands for an array while a function is written down."""

    __slots__ = ("_index", "_record")

    def __init__(self, record: Record, index: int) -> None:
        self._record = record
        self._index = index

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)

    def __pos__(self) -> Traced:
        return self

    def __neg__(self) -> Traced:
        return self * -1

    def __abs__(self) -> Traced:
        return self._record.step("maximum", self, -self) + 0  # The sum turns -0 into 0.

    __bool__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _refusal(
        "branches on a value or compares one, which a chain cannot do. "
        "Use onepass's minimum, maximum or relu"
    )
    __hash__ = object.__hash__
    __float__ = __int__ = __index__ = __complex__ = __array__ = _refusal(
        _unknown("which asks for the value of an array")
    )
    __getitem__ = __setitem__ = __iter__ = __len__ = _refusal(
        _unknown("an array's index or length")
    )
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __divmod__ = _refusal(_unknown("// or %"))
    __round__ = __floor__ = __ceil__ = __trunc__ = _refusal(_unknown("a rounding"))
    __matmul__ = __rmatmul__ = _refusal(_unknown("@"))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._record.refuse_unknown(f"an array's .{name}")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Traced:
        # This is how a NumPy scalar's operators arrive.
        if ufunc.__name__ not in _OPERATORS or method != "__call__" or options:
            self._record.refuse_unknown(f"numpy.{ufunc.__name__}")
        return self._record.step(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, *_: Any) -> NoReturn:
        self._record.refuse_unknown(f"numpy.{function.__name__}")

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> NoReturn:
        raise TypeError(f"fuse: the function {_unknown(f'torch.{function.__name__}')}")


def record_of(function: str, operands: Sequence[object], out: object, device: object) -> Any:
    """The record that a call is a part of, or None."""
    for operand in operands:
        if isinstance(operand, Traced):
            if out is not None or device is not None:
                operand._record.refuse(f"passes out or device to {function}; pass them to itself")
            return operand._record
    return None


def trace(name: str, inputs: Sequence[str], function: Callable[..., Any]) -> tuple[str, bool]:
    """The chain as text, and whether the function returns a sequence."""
    record = Record(name, inputs)
    returned = function(*(Traced(record, i) for i in range(len(inputs))))
    several = isinstance(returned, (tuple, list))
    if returned is None:
        record.refuse("returns nothing")
    results = [record.index(result) for result in (returned if several else (returned,))]
    return json.dumps([name, inputs, record.steps, results], separators=(",", ":")), several


def single_step(name: str, inputs: int, clip: float | None) -> str:
    """What `trace` gives for one of the 11 functions, in a way that torch.compile can follow."""
    formula = _core.formulas[name]
    if name != "relu":
        names = '["x"]' if inputs == 1 else '["a","b"]'
        return f'["{name}",{names},[[{formula},0,{inputs - 1},0]],[{inputs}]]'
    if clip is not None and not clip > 0:
        raise ValueError(f"relu: clip must be positive, got {clip}")
    number = "Infinity" if clip is None or clip == math.inf else float(clip)
    return f'["relu",["x"],[[{_core.formulas["constant"]},0,0,{number}],[{formula},0,1,0]],[2]]'


def derivative_of(text: str, results: Sequence[int], inputs: Sequence[int]) -> str:
    return f"{text}\n{json.dumps([results, inputs])}"


@functools.lru_cache(1024)
def chain_of(text: str) -> _core.Chain:
    """A graph of PyTorch's holds a chain as text: a line for it, and one for each derivative."""
    earlier, _, last = text.rpartition("\n")
    arguments = json.loads(last)
    return chain_of(earlier).derivative(*arguments) if earlier else _core.Chain(*arguments)
