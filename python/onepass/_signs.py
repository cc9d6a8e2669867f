"""Compression to one bit an element, with error feedback."""

from typing import Any

from . import _core


class SignCompressor:
    """Compresses a series of arrays of one size, and adds what each step lost to the next.

    With c = x + error, a step gives the signs of c and its root mean square, and the error becomes
    c - scale * sign(c). After a step whose scale is not finite, the error is 0.
    """

    def __init__(self) -> None:
        self._carry: tuple[Any, Any] | None = None

    def compress(self, x: Any) -> tuple[Any, Any]:
        """The bits, as pack_signs makes them, and the scale, as a float32 array of rank 0."""
        carry = self._carry or _core.start_carry(x)
        compressed = _core.compress_signs(x, carry)
        self._carry = carry
        return compressed

    @property
    def error(self) -> Any:
        """A float32 copy of the carried error, in the first input's shape; None before that."""
        return None if self._carry is None else _core.carried_error(self._carry)
