"""An adapter for each array library: what the binding leaves to Python because it is rare.

`where` is the start of a message, such as "add: b". No library is imported here: an array of one
means that it is loaded already.
"""

import functools
import numbers
import sys
from types import ModuleType, SimpleNamespace
from typing import Any, Literal

import numpy as np

Role = Literal["floats", "indices", "bytes"]

# In the order of onepass::DType.
FLOATS = ("float16", "bfloat16", "float32", "float64")
_WANTED = {
    "floats": "float16, bfloat16, float32 or float64",
    "indices": "int32 or int64",
    "bytes": "uint8",
}


def dtype_name(dtype: Any) -> str:
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    return "bfloat16" if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype).name


def float_code(function: str, dtype: Any) -> int:
    try:
        name = "None" if dtype is None else dtype_name(dtype)
    except (TypeError, ValueError):
        name = repr(dtype)
    if name not in FLOATS:
        raise TypeError(f"{function}: dtype must be {_WANTED['floats']}, got {name}")
    return FLOATS.index(name)


class Adapter:
    """NumPy, and the base of the others."""

    name = "NumPy"

    def __init__(self, xp: ModuleType) -> None:
        self.xp = xp

    def dtype(self, name: str) -> Any:
        if name != "bfloat16":
            return np.dtype(name)
        try:
            import ml_dtypes
        except ImportError as error:
            raise TypeError(f"bfloat16 in {self.name} needs the package ml_dtypes") from error
        return np.dtype(ml_dtypes.bfloat16)

    def default_float(self, like: Any) -> str:
        return "float64"

    def from_numpy(self, array: Any, like: Any) -> Any:
        return array

    def astype(self, array: Any, name: str) -> Any:
        return array.astype(self.dtype(name))

    def stream_for_host(self, index: int) -> int:
        """The CUDA stream on which arrays of the host may be in use."""
        return 0

    def check_layout(self, where: str, array: Any) -> None:
        """Raises if the array has no strided memory to share."""

    def convert(self, where: str, array: Any, role: Role, integers_as: str | None) -> Any:
        """A copy that the kernels can read, of an array that they cannot."""
        self.check_layout(where, array)
        name = dtype_name(array.dtype)
        is_integer = name.startswith(("int", "uint"))
        if role == "floats" and name in FLOATS:
            return self.astype(array, name)
        if role == "floats" and (is_integer or name == "bool"):
            return self.astype(array, integers_as or self.default_float(array))
        if role == "indices" and is_integer:
            return self.astype(array, "int64")
        raise TypeError(f"{where} must be {_WANTED[role]}, got {name}")

    def stand_in(self, where: str, out: Any) -> Any:
        """What to write to in place of an `out` in the other byte order."""
        self.check_layout(where, out)
        name = dtype_name(out.dtype)
        if name not in FLOATS:
            raise TypeError(f"{where} cannot have dtype {name}")
        return self.xp.empty_like(out, dtype=self.dtype(name))


class Torch(Adapter):
    name = "PyTorch"

    def dtype(self, name: str) -> Any:
        return getattr(self.xp, name)

    def default_float(self, like: Any) -> str:
        return dtype_name(self.xp.get_default_dtype())

    def from_numpy(self, array: Any, like: Any) -> Any:
        return self.xp.tensor(array, device=like.device)

    def astype(self, array: Any, name: str) -> Any:
        return array.resolve_neg().to(self.dtype(name))

    def check_layout(self, where: str, array: Any) -> None:
        if array.layout != self.xp.strided or array.is_nested:
            kind = "a nested tensor" if array.is_nested else array.layout
            raise TypeError(f"{where} must be a dense tensor, got {kind}")
        if array.device.type not in ("cpu", "cuda", "xpu"):
            raise ValueError(f"{where} is on an unsupported device, {array.device}")

    def export(self, array: Any) -> object:
        return self.xp.utils.dlpack.to_dlpack(array)

    def stream(self, array: Any) -> int:
        stream = getattr(self.xp, array.device.type).current_stream(array.device)
        return int(stream.sycl_queue if array.device.type == "xpu" else stream.cuda_stream)

    def stream_for_host(self, index: int) -> int:
        cuda = self.xp.cuda
        in_use = cuda.is_initialized() and index < cuda.device_count()
        return int(cuda.current_stream(index).cuda_stream) if in_use else 0

    def refuse_gradient(self, where: str, array: Any) -> None:
        backward = array.requires_grad and self.xp.is_grad_enabled()
        if backward or self.xp.autograd.forward_ad.unpack_dual(array).tangent is not None:
            raise ValueError(
                f"{where} requires grad, and this call cannot give one. "
                "Pass tensor.detach(), or call it under torch.no_grad()"
            )


class CuPy(Adapter):
    name = "CuPy"

    def from_numpy(self, array: Any, like: Any) -> Any:
        return self.xp.asarray(array)

    def export(self, array: Any) -> object:
        return array.__dlpack__(stream=-1)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any, same_order: bool) -> Any:
        return self.xp.empty_like(like, dtype) if same_order else self.xp.ndarray(shape, dtype)

    def stream(self, array: Any) -> int:
        return int(self.xp.cuda.get_current_stream().ptr)


class OneApi(Adapter):
    """dpctl and dpnp. They free memory at once, whatever is queued, so each call is waited for."""

    name = "oneAPI"

    def default_float(self, like: Any) -> str:
        return "float64" if like.sycl_device.has_aspect_fp64 else "float32"

    def dtype(self, name: str) -> Any:
        if name == "bfloat16":
            raise TypeError("dpctl and dpnp have no bfloat16")
        return np.dtype(name)

    def from_numpy(self, array: Any, like: Any) -> Any:
        return like.__array_namespace__().asarray(array, sycl_queue=like.sycl_queue)

    def astype(self, array: Any, name: str) -> Any:
        return array.__array_namespace__().astype(array, self.dtype(name))

    def export(self, array: Any) -> object:
        array.sycl_queue.wait()
        return array.__dlpack__()

    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any, same_order: bool) -> Any:
        xp = like.__array_namespace__()
        if same_order:
            return xp.empty_like(like, dtype=dtype)
        return xp.empty(shape, dtype=dtype, usm_type=like.usm_type, sycl_queue=like.sycl_queue)

    def stream(self, array: Any) -> int:
        return int(array.sycl_queue.addressof_ref())

    def finish(self, result: Any) -> None:
        result.sycl_queue.wait()


class Jax(Adapter):
    name = "JAX"

    def dtype(self, name: str) -> Any:
        return self.xp.dtypes.canonicalize_dtype(super().dtype(name))

    def default_float(self, like: Any) -> str:
        return "float64" if like.dtype.itemsize == 8 else "float32"

    def from_numpy(self, array: Any, like: Any) -> Any:
        if array.dtype.kind == "i" and (array.astype(self.dtype("int64")) != array).any():
            raise ValueError("its integers do not fit JAX's 32 bits")
        return self.xp.device_put(array, like.device)

    def adopt(self, capsule: object, device: tuple[int, int], like: Any) -> Any:
        exported = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: device)
        array = self.xp.numpy.from_dlpack(exported)
        # DLPack's host is one device, and JAX may have made it several.
        return array if array.device == like.device else self.xp.device_put(array, like.device)

    def require_x64(self, function: str) -> None:
        if self.dtype("float64") != np.float64:
            raise TypeError(f"{function}: a float64 result needs jax_enable_x64")

    def check_layout(self, where: str, array: Any) -> None:
        if array.is_deleted():
            raise ValueError(f"{where} has been deleted or donated")
        if len(array.devices()) != 1:
            raise ValueError(
                f"{where} is spread over {len(array.devices())} devices; it must be on one"
            )

    def export(self, array: Any) -> object:
        return array.block_until_ready().__dlpack__()


@functools.cache
def _adapter(kind: type[Adapter], module: str) -> Adapter:
    return kind(sys.modules[module])


def _is(array: object, module: str, name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def adapter_for(where: str, array: Any) -> Adapter | None:
    """None for what is no array. The answer depends on the type alone."""
    kind = type(array)
    if _is(array, "numpy.ma", "MaskedArray"):
        raise TypeError(f"{where} is a masked array; pass its .filled(value)")
    if _is(array, "jax.core", "Tracer"):
        raise TypeError(f"{where} is traced by JAX; call onepass outside jit, grad and vmap")
    if _is(array, "onepass._trace", "Traced"):
        array._record.refuse_unknown(where.partition(":")[0])
    if isinstance(array, np.ndarray):
        return _adapter(Adapter, "numpy")
    if _is(array, "torch", "Tensor"):
        if kind.__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
            raise TypeError(f"{where} must be a plain tensor, got {kind.__name__}")
        return _adapter(Torch, "torch")
    if _is(array, "cupy", "ndarray"):
        return _adapter(CuPy, "cupy")
    if _is(array, "jax", "Array"):
        return _adapter(Jax, "jax")
    if hasattr(kind, "__sycl_usm_array_interface__"):
        return _adapter(OneApi, "dpctl")
    return None


def is_plain(value: object) -> bool | None:
    """For a type that the binding has not met. None means that it depends on the value."""
    if _is(value, "onepass._trace", "Traced"):
        return False
    if not _is(value, "torch", "Tensor"):
        return True
    return None if type(value) is sys.modules["torch"].Tensor else False


def is_number(value: object) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.kind in "biuf" or value.dtype.name == "bfloat16"
    return isinstance(value, numbers.Real)


def number_in(where: str, array: Any) -> float:
    """The value of an array of rank 0 that stands where a number is wanted."""
    adapter = adapter_for(where, array)
    if adapter is None or array.ndim > 0 or "complex" in dtype_name(array.dtype):
        raise TypeError(f"{where} must be a real number, got {type(array).__name__}")
    if isinstance(adapter, Torch):
        adapter.refuse_gradient(where, array)
    return float(array)


def as_array(where: str, value: Any, role: Role, like: Any) -> Any:
    """A list or a number as an array of the framework and device of `like`, else of NumPy."""
    try:
        return _as_array(where, np.asarray(value), type(value), role, like)
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"{where} cannot be made an array: {error}") from error


def _as_array(where: str, array: Any, kind: type, role: Role, like: Any) -> Any:
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise TypeError(f"{where} must be an array of real numbers, got {kind.__name__}")
    if role == "indices" and array.size == 0:
        array = array.astype(np.int64)
    if role == "bytes" and (
        array.size == 0 or (array.dtype.kind == "i" and not (array >> 8).any())
    ):
        array = array.astype(np.uint8)
    adapter = adapter_for(where, like)
    if adapter is None:
        return array
    converted = adapter.from_numpy(array, like)
    if array.dtype == np.float64:
        return adapter.astype(converted, adapter.default_float(like))
    return converted


def leading_operand(function: str, operands: list[Any]) -> int:
    """Which operand the others adapt to, where none is an ordinary array of floats."""

    def rank(value: Any) -> tuple[int, ...]:
        if adapter_for(f"{function}: an operand", value) is None:
            is_float = isinstance(value, np.generic) and value.dtype.name in FLOATS
            return (False, not is_number(value), value.itemsize if is_float else 0)
        on_host = "cpu" in str(getattr(value, "device", "cpu")).lower()
        return (True, not on_host, dtype_name(value.dtype) in FLOATS)

    return max(range(len(operands)), key=lambda i: rank(operands[i]))
