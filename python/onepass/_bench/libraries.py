"""The array libraries that a benchmark can hold its data in."""

import importlib
import importlib.util
import os
from typing import Any

import numpy as np

from .._frameworks import Adapter, dtype_name


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


class Library:
    """NumPy, and the base of the others."""

    name = "numpy"
    module = "numpy"

    def __init__(self, device: str, threads: int) -> None:
        self.device = device
        self.xp: Any = importlib.import_module(self.module)

    def has_device(self) -> bool:
        return self.device == "cpu"

    def has_dtype(self, name: str) -> bool:
        return name != "bfloat16" or is_installed("ml_dtypes")

    def dtype(self, name: str) -> Any:
        return Adapter(np).dtype(name)

    def asarray(self, array: Any) -> Any:
        return self.xp.asarray(array)

    def astype(self, array: Any, name: str) -> Any:
        return array.astype(self.dtype(name))

    def to_float64(self, array: Any) -> Any:
        return np.asarray(array).astype(np.float64)

    def wait(self, result: Any) -> None:
        """Returns once the device has finished `result`."""

    def adopt(self, array: Any, owner: "Library") -> Any:
        """Another library's array, on the same memory where possible."""
        if owner.name == "torch" and self.name != "jax" and dtype_name(array.dtype) == "bfloat16":
            return self.xp.from_dlpack(array.view(owner.xp.int16)).view(self.dtype("bfloat16"))
        if self.name == "numpy" and owner.name == "jax":
            return np.asarray(array)
        return self.xp.from_dlpack(array)


class Torch(Library):
    name = module = "torch"

    def __init__(self, device: str, threads: int) -> None:
        super().__init__(device, threads)
        self.xp.set_num_threads(threads)

    def has_device(self) -> bool:
        return self.device == "cpu" or bool(getattr(self.xp, self.device).is_available())

    def has_dtype(self, name: str) -> bool:
        return True

    def dtype(self, name: str) -> Any:
        return getattr(self.xp, name)

    def asarray(self, array: Any) -> Any:
        return self.xp.as_tensor(array, device=self.device)

    def astype(self, array: Any, name: str) -> Any:
        return array.to(self.dtype(name), copy=True)

    def to_float64(self, array: Any) -> Any:
        return array.detach().double().cpu().numpy()

    def wait(self, result: Any) -> None:
        if self.device != "cpu":
            getattr(self.xp, self.device).synchronize()

    def adopt(self, array: Any, owner: Library) -> Any:
        if owner.name != "jax" and dtype_name(array.dtype) == "bfloat16":
            return self.xp.from_dlpack(array.view(np.int16)).view(self.xp.bfloat16)
        return self.xp.from_dlpack(array)


class CuPy(Library):
    name = module = "cupy"

    def has_device(self) -> bool:
        return self.device == "cuda"

    def to_float64(self, array: Any) -> Any:
        return array.get().astype(np.float64)

    def wait(self, result: Any) -> None:
        self.xp.cuda.Device().synchronize()


class Jax(Library):
    name = "jax"
    module = "jax.numpy"

    def __init__(self, device: str, threads: int) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        os.environ.setdefault("JAX_PLATFORMS", "cpu" if device == "cpu" else "")
        super().__init__(device, threads)
        self.jax: Any = importlib.import_module("jax")
        self.jax.config.update("jax_enable_x64", True)

    def has_device(self) -> bool:
        return bool(self.jax.default_backend() == {"cuda": "gpu"}.get(self.device, self.device))

    def wait(self, result: Any) -> None:
        self.jax.block_until_ready(result)

    def adopt(self, array: Any, owner: Library) -> Any:
        return (
            self.xp.asarray(array)
            if owner.name == "numpy"
            else self.xp.from_dlpack(array.contiguous() if owner.name == "torch" else array)
        )


# In the order in which they are preferred for our own calls.
LIBRARIES = {kind.name: kind for kind in (Torch, CuPy, Library, Jax)}


def open_library(name: str, device: str, threads: int) -> Library | None:
    if not is_installed(name):
        return None
    library = LIBRARIES[name](device, threads)
    return library if library.has_device() else None
