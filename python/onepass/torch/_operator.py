"""Makes a kernel a citizen of PyTorch, at no more cost than each call needs."""

from collections import namedtuple
from collections.abc import Callable
from itertools import compress
from typing import Any, TypeAlias

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("onepass", "FRAGMENT")  # type: ignore[no-untyped-call]
# The kernels read any strides, so the compiler need not copy an input to restore them.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout)
# What a backward function knows of the forward call; `Operator.differentiate` has its attributes.
Call: TypeAlias = Any


def is_traced(*tensors: Any) -> bool:
    """Whether a compiler, a dispatch mode or a tensor subclass has to see a call on these."""
    if torch.compiler.is_dynamo_compiling() or torch._C._len_torch_dispatch_stack():
        return True
    for tensor in tensors:
        if type(tensor) is Tensor:
            if tensor.is_meta:
                return True
        elif isinstance(tensor, Tensor) and (
            tensor.is_meta or type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
        ):
            return True
    return False


def recorder(name: str, forward: Callable[..., Any], backward: Callable[..., Any]) -> Any:
    """An autograd.Function's `apply`, without the layer that serves torch.func."""
    # A Function with a separate setup_context binds its signature anew in every call.
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(name.title().replace("_", ""), (torch.autograd.Function,), methods)
    apply = super(torch.autograd.Function, function).apply

    def record(*arguments: Any) -> Any:
        if torch._C._are_functorch_transforms_active():
            raise TypeError(f"{name}: torch.func's transforms are not supported")
        return apply(*arguments)

    return record


class Operator:
    """A kernel, called directly, through autograd or as torch.ops.onepass.<name>.

    `schema` is a signature for torch.library. All arguments are positional, and the tensors come
    first. `kernel` changes no input and returns new tensors. `fake` takes the same arguments, and
    returns empty tensors with the shapes, strides and types of the kernel's; it must not turn a
    size into a Python integer.

    A kernel that `follows` takes one more argument, which lets its result keep the input's order of
    axes. It is left out under tracing, since the compiler may change an input's strides.
    """

    def __init__(
        self,
        schema: str,
        kernel: Callable[..., Any],
        fake: Callable[..., Any],
        follows: bool = False,
    ) -> None:
        self.name = schema.partition("(")[0]
        self.kernel: Callable[..., Any] = (lambda *xs: kernel(*xs, True)) if follows else kernel
        self.tensors = schema.partition("->")[0].count("Tensor")
        self.record: Callable[..., Any] | None = None
        _LIBRARY.define(schema, tags=_TAGS)  # type: ignore[no-untyped-call]
        _LIBRARY.impl(self.name, kernel, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
        self.registered = getattr(torch.ops.onepass, self.name).default
        torch.library.register_fake(self.registered, fake, lib=_LIBRARY)

    def differentiate(self, backward: Callable[..., Any], *, saves: tuple[str, ...]) -> None:
        """Gives the operator, which must have one result, a derivative.

        `saves` names the tensors to keep: arguments, or "result". `backward(call, grad)` finds them
        as attributes of `call`, beside all arguments that are not tensors, the first argument's
        `input_dtype` and the names of the arguments that it `needs` gradients of. It returns a dict
        of gradients by argument. If it is made of operators and PyTorch's own functions, it can be
        compiled and differentiated in turn.
        """
        names = [argument.name for argument in self.registered._schema.arguments]
        places = [[*names, "result"].index(name) for name in saves]
        attributes = [*saves, *names[self.tensors :], "input_dtype", "needs"]
        call: Any = namedtuple("call", attributes)  # type: ignore[misc]

        def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
            ctx.save_for_backward(*map((*inputs, output).__getitem__, places))
            ctx.options = *inputs[self.tensors :], inputs[0].dtype

        def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
            # The dispatcher leaves out trailing arguments that have their defaults.
            needs = ctx.needs_input_grad
            wanted = tuple(compress(names, needs))
            found = backward(call._make((*ctx.saved_tensors, *ctx.options, wanted)), grad)
            return tuple([found.get(names[i]) if need else None for i, need in enumerate(needs)])

        def whole(ctx: Any, *inputs: Any) -> Any:
            output = self.kernel(*inputs)
            save(ctx, inputs, output)
            return output

        def planes(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
            return _copy_planes(whole(ctx, *inputs[:-1]), inputs[-1])

        def plane_gradients(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
            return gradients(ctx, torch.stack(grads) if len(grads) > 1 else grads[0].unsqueeze(0))

        self.record = recorder(self.name, whole, gradients)
        self.record_planes = recorder(self.name, planes, plane_gradients)
        torch.library.register_autograd(
            self.registered, gradients, setup_context=save, lib=_LIBRARY
        )

    def __call__(self, *arguments: Any) -> Any:
        tensors = arguments[: self.tensors]
        if is_traced(*tensors):
            return self.registered(*arguments)
        if self.record and needs_gradient(*tensors):
            return self.record(*arguments)
        return self.kernel(*arguments)

    def planes(self, count: int, *arguments: Any) -> tuple[Tensor, ...]:
        """result[0], ..., result[count - 1], which callers may change in place.

        Autograd sees one step, and `backward` may get a gradient of only those planes.
        """
        tensors = arguments[: self.tensors]
        if is_traced(*tensors):
            return _copy_planes(self.registered(*arguments), count)
        if needs_gradient(*tensors):
            found: tuple[Tensor, ...] = self.record_planes(*arguments, count)
            return found
        result = self.kernel(*arguments)
        return tuple([result[plane] for plane in range(count)])


def needs_gradient(*tensors: Any) -> bool:
    for tensor in tensors:
        if isinstance(tensor, Tensor) and tensor.requires_grad:
            return torch.is_grad_enabled()
    return False


def _copy_planes(result: Tensor, count: int) -> tuple[Tensor, ...]:
    return tuple([torch.select_copy(result, 0, plane) for plane in range(count)])
