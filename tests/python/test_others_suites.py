"""SciPy's tests and PyTorch's OpInfo samples, from the installed packages, on our functions."""

import functools
import inspect
import itertools
import warnings

import numpy as np
import pytest
import torch
from scipy.special.tests import test_logsumexp as scipy_suite

import onepass as op
from onepass.torch import cross_entropy

# docs/api.md states these: integers do not widen float32, and an error near 0 is absolute.
SCIPY_DIFFERS = {"test_dtypes_ab": "dtypes do not match", "test_gh18295": "Not equal to tolerance"}


def scipy_tests():
    for suite in (value for name, value in vars(scipy_suite).items() if name.startswith("Test")):
        yield from ((suite, name) for name in vars(suite) if name.startswith("test_"))


def arguments_of(test):
    """Each combination of the test's parameters."""
    choices = []
    for mark in (mark for mark in getattr(test, "pytestmark", ()) if mark.name == "parametrize"):
        names = mark.args[0].replace(",", " ").split()
        rows = mark.args[1] if len(names) > 1 else [[value] for value in mark.args[1]]
        choices.append([list(zip(names, row, strict=True)) for row in rows])
    fixtures = {"xp": np, "devices": [None]}
    wanted = inspect.signature(test).parameters
    for picked in itertools.product(*choices):
        given = fixtures | dict(itertools.chain(*picked))
        yield {name: value for name, value in given.items() if name in wanted}


def logsumexp_like_scipy(*given, **options):
    """SciPy gives a scalar for no dimensions."""
    result = op.logsumexp(*given, **options)
    return tuple(part[()] for part in result) if isinstance(result, tuple) else result[()]


def over_axes(function, x, axis=None):
    """SciPy's softmax takes several axes, and all of them by default. Ours takes one."""
    if isinstance(axis, int):
        return function(x, axis)
    axes = range(np.ndim(x)) if axis is None else axis
    last = range(-len(axes), 0)
    moved = np.moveaxis(np.asarray(x), axes, last)
    rows = function(moved.reshape(*moved.shape[: moved.ndim - len(axes)], -1))
    return np.moveaxis(rows.reshape(moved.shape), last, axes)[()]


@pytest.mark.parametrize(("suite", "name"), list(scipy_tests()))
def test_scipy(monkeypatch, suite, name):
    monkeypatch.setattr(scipy_suite, "logsumexp", logsumexp_like_scipy)
    for function in (op.softmax, op.log_softmax):
        ours = functools.partial(over_axes, function)
        monkeypatch.setattr(scipy_suite, function.__name__, ours, raising=False)
    test = getattr(suite(), name)
    for arguments in arguments_of(test):
        try:
            with np.errstate(all="ignore"):
                test(**arguments)
        except TypeError as error:
            if "got complex" not in str(error):
                raise
        except AssertionError as error:
            if name not in SCIPY_DIFFERS or SCIPY_DIFFERS[name] not in str(error):
                raise


def softmax_like(function):
    return lambda x, dim, dtype=None: function(x, dim, dtype=dtype)


# By OpInfo's name, ours with PyTorch's arguments.
OURS = {
    "logsumexp": lambda x, dim, keepdim=False: op.logsumexp(x, dim, keepdims=keepdim),
    "softmax": softmax_like(op.softmax),
    "log_softmax": softmax_like(op.log_softmax),
    "nn.functional.cross_entropy": cross_entropy,
    "nn.functional.relu": op.relu,
    "add": op.add,
    "sub": op.subtract,
    "mul": op.multiply,
    "true_divide": op.divide,
    **{name: getattr(op, name) for name in ("minimum", "maximum", "exp", "log", "tanh", "sigmoid")},
}


@pytest.fixture(scope="module")
def op_db():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_methods_invocations import op_db
    return op_db


def applies(name, sample):
    """We have no `alpha`, cross_entropy takes class labels only, and two numbers give NumPy."""
    if name.endswith("cross_entropy"):
        return not sample.args[0].is_floating_point()
    return "alpha" not in sample.kwargs and any(map(torch.is_tensor, (sample.input, *sample.args)))


def results_of(function, sample, widened):
    """The result and the gradients, with the dtypes in `widened` as float64."""

    def leaf(x):
        if not (torch.is_tensor(x) and x.is_floating_point()):
            return x
        return (x.double() if x.dtype in widened else x).detach()

    given = [leaf(x) for x in (sample.input, *sample.args)]
    inputs = [x.requires_grad_() for x in given if torch.is_tensor(x) and x.is_floating_point()]
    result = function(*given, **{key: leaf(value) for key, value in sample.kwargs.items()})
    grad = torch.arange(result.numel()).remainder(5).sub(1.5).view(result.shape).to(result)
    return result, *torch.autograd.grad(result, inputs, grad)


@pytest.mark.kinds("torch")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("name", OURS)
def test_opinfo(kind, op_db, name, dtype):
    torch.manual_seed(0)
    samples = [
        (info.op, sample)
        for info in op_db
        if info.name == name
        for sample in info.reference_inputs(kind.device, dtype)
        if applies(name, sample)
    ]
    assert samples
    loose = {"rtol": 2e-2, "atol": 2e-2} if dtype == torch.bfloat16 else {}
    # PyTorch rounds each step in bfloat16, and its gradient of logsumexp is less precise than ours.
    # But like it, we round the products in a broadcast gradient before adding them up.
    widened = {"mul": (), "logsumexp": (dtype,)}.get(name, (torch.bfloat16,))
    for theirs, sample in samples:
        found, expected = results_of(OURS[name], sample, ()), results_of(theirs, sample, widened)
        assert found[0].dtype == theirs(sample.input, *sample.args, **sample.kwargs).dtype
        for ours, wanted in zip(found, expected, strict=True):
            torch.testing.assert_close(ours, wanted.to(ours.dtype), equal_nan=True, **loose)
