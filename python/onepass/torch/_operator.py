"""Makes a kernel a citizen of PyTorch, at no more cost than each call needs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("onepass", "FRAGMENT")  # type: ignore[no-untyped-call]
# The kernels read any strides, so the compiler need not copy an input to restore them.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout)


def is_traced(*arguments: object) -> bool:
    """Whether a compiler, a dispatch mode or a tensor subclass has to see the call."""
    if torch.compiler.is_dynamo_compiling() or torch._C._len_torch_dispatch_stack():
        return True
    for argument in arguments:
        if isinstance(argument, Tensor) and (
            argument.is_meta or type(argument).__torch_dispatch__ is not Tensor.__torch_dispatch__
        ):
            return True
    return False


class Operator:
    """A kernel, called directly, through autograd or as torch.ops.onepass.<name>.

    `schema` is a signature for torch.library, and all arguments are positional. `kernel` changes no
    input and returns new tensors. `fake` takes the same arguments, and returns empty tensors with
    the shapes, strides and types of the kernel's; it must not turn a size into a Python integer.
    """

    def __init__(self, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> None:
        self.name = schema.partition("(")[0]
        self.kernel = kernel
        self.record: Callable[..., Any] | None = None
        _LIBRARY.define(schema, tags=_TAGS)  # type: ignore[no-untyped-call]
        _LIBRARY.impl(self.name, kernel, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
        self.registered = getattr(torch.ops.onepass, self.name).default
        torch.library.register_fake(self.registered, fake, lib=_LIBRARY)

    def differentiate(self, backward: Callable[..., Any], *, saves: tuple[str, ...]) -> None:
        """Gives the operator, which must have one result, a derivative.

        `saves` names the tensors to keep: arguments, or "result". `backward(call, grad)` finds them
        as attributes of `call`, beside all arguments that are not tensors, and returns a dict of
        gradients by argument. If it is made of operators and PyTorch's own functions, it can be
        compiled and differentiated in turn.
        """
        names = [argument.name for argument in self.registered._schema.arguments]

        def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
            values = dict(zip(names, inputs, strict=True), result=output)
            ctx.save_for_backward(*[values[name] for name in saves])
            ctx.options = {k: v for k, v in values.items() if not isinstance(v, Tensor)}
            ctx.dtypes = {k: v.dtype for k, v in values.items() if isinstance(v, Tensor)}

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = self.kernel(*inputs)
            save(ctx, inputs, output)
            return output

        def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
            # The dispatcher leaves out trailing arguments that have their defaults.
            call = Call(dict(zip(names, ctx.needs_input_grad, strict=False)), ctx.dtypes)
            vars(call).update(ctx.options, **dict(zip(saves, ctx.saved_tensors, strict=True)))
            found = backward(call, grad)
            return tuple(found.get(name) if needed else None for name, needed in call.needs.items())

        # A Function with a separate setup_context binds its signature anew in every call.
        methods = {"forward": staticmethod(forward), "backward": staticmethod(gradients)}
        function: Any = type(
            self.name.title().replace("_", ""), (torch.autograd.Function,), methods
        )
        self.record = function.apply
        torch.library.register_autograd(
            self.registered, gradients, setup_context=save, lib=_LIBRARY
        )

    def __call__(self, *arguments: Any) -> Any:
        if is_traced(*arguments):
            return self.registered(*arguments)
        if self.record and torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
            return self.record(*arguments)
        return self.kernel(*arguments)


class Call:
    """What a backward function knows of the forward call."""

    def __init__(self, needs: dict[str, bool], dtypes: dict[str, torch.dtype]) -> None:
        self.needs = needs
        self.dtypes = dtypes

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the forward call did not save {name}")
