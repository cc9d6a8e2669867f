"""Calls through C and C++, which the library built from bench/native.cpp makes."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .case import Native

_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Caller:
    def __init__(self, language: str, path: Path) -> None:
        self.language = language
        self._library = ctypes.PyDLL(str(path.resolve()))
        self._library.prepare.restype = ctypes.c_char_p
        self._library.run.restype = None

    def prepare(self, native: Native, result: Any) -> Callable[[], Any]:
        """The call, which writes over `result`: that of the same call through Python."""
        results = () if result is None else result if isinstance(result, tuple) else (result,)
        for tensor in results:
            tensor.zero_()
        # A capsule begins with its DLTensor.
        self._capsules = [x.detach().__dlpack__() for x in (*native.arrays(), *results)]
        pointers = [_pointer_of(capsule, b"dltensor") for capsule in self._capsules]
        if failure := self._library.prepare(
            native.name.encode(),
            self.language == "c",
            (ctypes.c_void_p * len(pointers))(*pointers),
            len(pointers),
            ctypes.c_int64(native.number),
        ):
            raise RuntimeError(failure.decode())
        return self._library.run
