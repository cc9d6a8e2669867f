from collections.abc import Sequence
from contextvars import ContextVar
from typing import (
    Any,
    Protocol,
    SupportsFloat,
    SupportsIndex,
    TypeAlias,
    TypedDict,
    TypeVar,
    overload,
)

from numpy.typing import NDArray

from ._split import Scope

class _SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...

_Array = TypeVar("_Array", bound=_SupportsDLPack)
_Plain: TypeAlias = float | Sequence[Any]
_Input: TypeAlias = _SupportsDLPack | _Plain
_Axes: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | None
_Groups: TypeAlias = tuple[int, Any, Any, int]

class _Device(TypedDict):
    device: str
    name: str
    memory_bytes: int

class _Info(TypedDict):
    version: str
    backends: list[str]
    devices: list[_Device]
    gpu_problem: str
    instruction_set: str
    threads: int

__version__: str

class NotCoalesced(ValueError): ...

def is_plain(x: object) -> bool: ...
def info() -> _Info: ...
def set_num_threads(n: SupportsIndex) -> None: ...
def reduce_segments(
    reduction: int, values: Any, grad: Any, groups: _Groups, dtype: object, out: Any
) -> Any: ...
def make_segments(
    function: str, groups: _Groups, values: Any = None, reduction: int = 0
) -> tuple[Any, int, int, int]: ...
def check_coalesced(function: str, entries: int, pattern: _Groups) -> None: ...
def coalesce(values: Any, pattern: _Groups) -> tuple[Any, list[Any], int]: ...
def match_entries(values: Any, pattern: _Groups, wanted: _Groups) -> Any: ...
def copy(x: _Input, *, out: _Array) -> _Array: ...
def logsumexp(
    x: Any,
    axis: _Axes = None,
    *,
    keepdims: bool = False,
    dtype: object = None,
    out: Any = None,
    device: Any = None,
) -> Any: ...
@overload
def pack_signs(x: _Array, *, out: _Array | None = None) -> _Array: ...
@overload
def pack_signs(x: _Plain, *, out: NDArray[Any] | None = None) -> NDArray[Any]: ...
@overload
def unpack_signs(
    bits: _Array,
    count: SupportsIndex | None = None,
    *,
    dtype: object = None,
    scale: SupportsFloat = 1.0,
    out: _Array | None = None,
) -> _Array: ...
@overload
def unpack_signs(
    bits: _Plain,
    count: SupportsIndex | None = None,
    *,
    dtype: object = None,
    scale: SupportsFloat = 1.0,
    out: NDArray[Any] | None = None,
) -> NDArray[Any]: ...
@overload
def cast(x: _Array, dtype: object, *, out: _Array | None = None) -> _Array: ...
@overload
def cast(x: _Plain, dtype: object, *, out: NDArray[Any] | None = None) -> NDArray[Any]: ...

class _Map(Protocol):
    def __call__(self, a: Any, b: Any, out: Any, device: Any, forced: bool, /) -> Any: ...

exp: _Map
log: _Map
tanh: _Map
sigmoid: _Map
add: _Map
subtract: _Map
multiply: _Map
divide: _Map
minimum: _Map
maximum: _Map
relu: _Map
formulas: dict[str, int]
max_chain_steps: int
split_scope: ContextVar[Scope]

class Chain:
    names: list[str]
    results: list[int]
    def __init__(
        self,
        name: str,
        inputs: Sequence[str],
        steps: Sequence[Sequence[float]],
        results: Sequence[int],
        /,
    ) -> None: ...
    def derivative(self, results: Sequence[int], inputs: Sequence[int], /) -> Chain: ...
    def inputs_of(self, result: int, /) -> int: ...
    def run(
        self,
        inputs: tuple[Any, ...],
        out: Any,
        device: Any,
        forced: bool,
        dtypes: Any = None,
        contiguous: bool = False,
        /,
    ) -> Any: ...

def weighted_logsumexp(
    x: Any,
    b: Any,
    axis: _Axes = None,
    *,
    keepdims: bool = False,
    dtype: object = None,
    signed: bool = False,
    device: Any = None,
) -> Any: ...
def logsumexp_backward(x: Any, grad: Any, axis: _Axes, follows: bool = False) -> Any: ...
def softmax(x: Any, axis: SupportsIndex = -1, *, dtype: object = None, out: Any = None) -> Any: ...
def log_softmax(
    x: Any, axis: SupportsIndex = -1, *, dtype: object = None, out: Any = None
) -> Any: ...
def softmax_backward(y: Any, grad: Any, axis: SupportsIndex, *, dtype: object = None) -> Any: ...
def log_softmax_backward(
    y: Any, grad: Any, axis: SupportsIndex, *, dtype: object = None
) -> Any: ...
def token_logprobs(
    logits: Any, labels: Any, *, temperature: float = 1.0, ignore_index: int = -100, out: Any = None
) -> Any: ...
def token_statistics(
    logits: Any,
    labels: Any,
    *,
    temperature: float = 1.0,
    ignore_index: int = -100,
    entropy: bool = False,
    total: bool = False,
    weights: Any = None,
) -> Any: ...
def token_statistics_backward(
    logits: Any,
    labels: Any,
    statistics: Any,
    grad: Any,
    *,
    temperature: float = 1.0,
    ignore_index: int = -100,
    weights: Any = None,
    out: Any = None,
    follows: bool = False,
) -> Any: ...

# A carry is (values, scale), signs are (bits, scales) and moments are (exp_avg, exp_avg_sq). The
# options are the other fields of FrozenAdam.
_Pair: TypeAlias = tuple[Any, Any]

def start_carry(x: Any) -> _Pair: ...
def compress_signs(x: Any, carry: _Pair, out: _Pair | None = None) -> _Pair: ...
def carried_error(carry: _Pair) -> Any: ...
def average_signs(signs: _Pair, exp_avg_sq: Any, carry: _Pair, out: _Pair) -> None: ...
def expand_signs(signs: _Pair, out: Any) -> None: ...
def compress_momentum(
    grad: Any, moments: _Pair, options: tuple[float, ...], carry: _Pair, out: _Pair
) -> None: ...
def apply_momentum(
    signs: _Pair, moments: _Pair, options: tuple[float, ...], weight: Any
) -> None: ...
def all_finite(arrays: Sequence[Any]) -> bool: ...

# The first five have an item for each parameter, and its options are the fields of AdamOptions but
# grad_scale. `states` and `checksums` have the parameters as keys, and the call updates both.
# It returns the places of the parameters whose states are not ready, and with any, does nothing.
def adam_step(
    names: list[str],
    parameters: list[Any],
    weights: list[Any],
    grads: list[Any],
    options: list[tuple[Any, ...]],
    states: dict[Any, dict[str, Any]],
    checksums: dict[Any, int],
    grad_scale: float,
    only_check: bool,
    /,
) -> list[int]: ...
