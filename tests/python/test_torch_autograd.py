"""The derivatives of the logsumexp family."""

import math

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import onepass as op
from onepass.torch import cross_entropy, linear_token_logprobs

pytestmark = pytest.mark.kinds("torch")
INF, LOG2 = math.inf, math.log(2)


def labels(x):
    return torch.tensor([[0, -100, 3], [2, 1, 1]], device=x.device)


def mask(x):
    return torch.tensor([True, False, True, True], device=x.device)


FUNCTIONS = {
    "logsumexp": lambda x: op.logsumexp(x),
    "logsumexp-axis": lambda x: op.logsumexp(x, 1),
    "logsumexp-axes": lambda x: op.logsumexp(x, (0, -1), keepdims=True),
    "logsumexp-no-axes": lambda x: op.logsumexp(x, ()),
    "logsumexp-where": lambda x: op.logsumexp(x, -1, where=mask(x)),
    "logsumexp-b": lambda x: op.logsumexp(x[0], (0, 2), b=x[:, :1].exp(), where=mask(x)),
    "logsumexp-sign": lambda x: op.logsumexp(x[0], 0, b=x[1], return_sign=True)[0],
    "softmax": lambda x: op.softmax(x),
    "softmax-strided": lambda x: op.softmax(x.mT[:, 1:], 1),
    "log_softmax": lambda x: op.log_softmax(x, 0),
    "token_logprobs": lambda x: op.token_logprobs(x, labels(x)),
    "token_logprobs-entropy": lambda x: op.token_logprobs(
        x[:, :-1], labels(x)[:, 1:], temperature=0.7, return_entropy=True
    ),
    "cross_entropy": lambda x: cross_entropy(
        x.mT, labels(x), x.new_tensor([1, 2, 0.5, 3]), label_smoothing=0.2
    ),
    "linear_token_logprobs": lambda x: linear_token_logprobs(
        x[0], x[1].T @ x[1], labels(x)[0], x[1, 0], temperature=2.0, return_entropy=True
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_and_second_derivatives(kind, rng, name):
    x = kind.array(rng.normal(size=(2, 3, 4)), "float64").requires_grad_()
    assert gradcheck(FUNCTIONS[name], x)
    assert gradgradcheck(FUNCTIONS[name], x, fast_mode=True)


def test_third_derivatives_of_token_logprobs(kind, rng):
    def gradient(x):
        logprobs, entropy = op.token_logprobs(x, labels(x), return_entropy=True)
        return torch.autograd.grad((logprobs * entropy).sum(), x, create_graph=True)

    x = kind.array(rng.normal(size=(2, 3, 4)), "float64").requires_grad_()
    assert gradgradcheck(gradient, x, fast_mode=True)


@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_wider_result_has_a_gradient_of_the_input_type(kind, rng, name, dtype):
    x = kind.array(rng.normal(size=(5, 70)), dtype).requires_grad_()
    ours, theirs = getattr(op, name)(x, 1, dtype="float32"), getattr(torch, name)(x.float(), 1)
    assert_close(ours, theirs)
    grad = kind.array(rng.normal(size=theirs.shape))
    assert_close(torch.autograd.grad(ours, x, grad), torch.autograd.grad(theirs, x, grad))


@pytest.mark.parametrize("options", [{}, {"b": 1}, {"where": [True, True]}])
def test_a_row_of_minus_infinity_has_zero_gradient(kind, options):
    x = kind.array([[-INF, -INF], [0, 0]]).requires_grad_()
    y = op.logsumexp(x, 1, **options)
    y[1].backward()
    assert_close(y, kind.array([-INF, LOG2]))
    assert_close(x.grad, kind.array([[0, 0], [0.5, 0.5]]))


def test_an_element_that_is_left_out_has_zero_gradient(kind):
    x = kind.array([math.nan, -1e9, INF, -1e9, 5]).requires_grad_()
    op.logsumexp(x, b=[1, 1, 0, 3, 1], where=[False, True, True, True, False]).backward()
    assert_close(x.grad, kind.array([0, 0.25, 0, 0.75, 0]))


def test_special_values_with_autograd(kind):
    for values, expected in (([INF, 1], INF), ([math.nan, INF], math.nan), ([], -INF)):
        y = op.logsumexp(kind.array(values).requires_grad_())
        assert_close(y, kind.array(expected), equal_nan=True)
    y = op.log_softmax(kind.array([-1e9, -1e9]).requires_grad_())
    assert_close(y, kind.array([-LOG2, -LOG2]))


def test_a_long_row_that_is_masked_but_for_its_end(kind):
    x = kind.array([[-INF] * 19_998 + [3, 3]]).requires_grad_()
    logprob, entropy = op.token_logprobs(x, [19_999], return_entropy=True)
    assert_close((logprob, entropy), (kind.array([-LOG2]), kind.array([LOG2])))
    (grad,) = torch.autograd.grad(logprob + entropy, x, create_graph=True)
    assert_close(grad, kind.array([[0] * 19_998 + [-0.5, 0.5]]))
    assert torch.autograd.grad(grad[0, -1], x)[0].isfinite().all()


def test_each_row_has_its_own_upstream_gradient(kind):
    x = kind.array(np.zeros((2, 2))).requires_grad_()
    op.token_logprobs(x, np.arange(2)).backward(kind.array([0, 4]))
    assert_close(x.grad, kind.array([[0, 0], [-2, 2]]))


def test_the_logits_serve_other_terms_of_the_loss(kind):
    x = kind.array([1, 1]).requires_grad_()
    (cross_entropy(x, kind.array(0, "int64")) + x.square().sum()).backward()
    assert_close(x.grad, kind.array([1.5, 2.5]))
    assert x.tolist() == [1, 1]


def test_log_probabilities_may_be_changed_in_place(kind):
    x = kind.array(np.zeros((2, 2))).requires_grad_()
    op.token_logprobs(x, [0, 1]).mul_(2).sum().backward()
    assert_close(x.grad, kind.array([[1, -1], [-1, 1]]))


def test_out_and_autograd(kind):
    x, out = kind.array([[1, 2]]).requires_grad_(), kind.array([[0, 0]])
    for call in (
        lambda: op.softmax(x, out=out),
        lambda: op.logsumexp(x, 0, out=out[0]),
        lambda: op.logsumexp(x, 0, b=2, out=out[0]),
        lambda: op.token_logprobs(x, [0], out=out[0, :1]),
    ):
        with pytest.raises(ValueError, match="requires grad"):
            call()
        version = out._version
        with torch.no_grad():
            call()
        assert out._version > version
