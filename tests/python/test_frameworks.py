"""Arrays as users really have them."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import torch

import onepass as op

DENSE_CALLS = (
    op.exp,
    op.pack_signs,
    lambda x: op.logsumexp(x, 1),
    lambda x: op.segment_softmax(x, ptr=[0, 5, 40]),
)


def awkward_numpy_arrays(clean, folder):
    records = np.zeros(clean.shape, [("flag", "u1"), ("value", "f4")])
    records["value"] = clean
    yield records["value"]
    yield clean.astype(">f4")
    yield np.frombuffer(b"\0" + clean.tobytes(), np.float32, offset=1).reshape(clean.shape)
    yield np.asfortranarray(clean)
    yield clean[::-1, ::-1].copy()[::-1, ::-1]
    yield clean.copy().view(np.matrix)
    np.save(folder / "x.npy", clean)
    yield np.load(folder / "x.npy", mmap_mode="r")


def test_awkward_numpy_arrays(rng, tmp_path):
    clean = rng.normal(size=(40, 300)).astype(np.float32)
    for x in awkward_numpy_arrays(clean, tmp_path):
        for call in DENSE_CALLS:
            result = call(x)
            assert type(result) is np.ndarray
            np.testing.assert_allclose(result, call(clean), rtol=1e-6)
        if x.flags.writeable:
            assert op.add(clean, 1, out=x) is x
            np.testing.assert_equal(np.asarray(x), clean + 1)
        else:
            with pytest.raises(ValueError, match=r"^add: out is read-only"):
                op.add(clean, 1, out=x)


@pytest.mark.kinds("numpy", "cupy", "dpctl")
def test_negative_strides(kind, rng, assert_close):
    x = kind.array(rng.normal(size=(40, 30)))
    assert_close(kind.host(op.exp(x[::-1, ::-2])), np.exp(kind.host(x)[::-1, ::-2]))


def test_what_would_be_misread_is_refused():
    with pytest.raises(TypeError, match=r"^exp: x is a masked array"):
        op.exp(np.ma.masked_less([1.0, 2.0], 2))
    with pytest.raises(ValueError, match=r"^exp: x has 17 dimensions; the limit is 16"):
        op.exp(np.zeros((1,) * 17))
    with pytest.raises(TypeError, match=r"^exp: x must be a dense tensor, got torch.sparse_coo"):
        op.exp(torch.eye(2).to_sparse())
    with pytest.raises(ValueError, match=r"^exp: x is on an unsupported device, meta"):
        op.exp(torch.ones(2, device="meta"))
    with pytest.raises(ValueError, match=r"^exp: out has elements that share memory"):
        op.exp(torch.ones(2), out=torch.ones(1).expand(2))
    with pytest.raises(TypeError, match=r"^exp: x cannot share its memory"):
        torch.vmap(op.exp)(torch.ones(2, 2))
    if hasattr(torch.jit, "trace"):
        with pytest.raises(TypeError, match=r"^exp: torch.jit.trace would record"):
            torch.jit.trace(lambda x: op.exp(x) + x, torch.ones(2))
    with pytest.raises(TypeError, match=r"^cast: a float64 result needs jax_enable_x64"):
        op.cast(jax.numpy.ones(2), "float64")
    with pytest.raises(TypeError, match=r"^exp: x is traced by JAX"):
        jax.jit(lambda x: op.exp(x))(jax.numpy.ones(2))
    with pytest.raises(TypeError, match=r"^exp: out cannot be a JAX array"):
        op.exp(jax.numpy.ones(2), out=jax.numpy.ones(2))


@pytest.mark.kinds("torch")
def test_a_gradient_is_never_dropped(kind):
    weight = torch.nn.Parameter(kind.array(np.ones((40, 2))))
    for call in (
        op.pack_signs,
        lambda x: op.cast(x, "float16"),
        lambda x: op.add(1, 2, out=x),
        lambda x: op.copy(1, out=x),
    ):
        with pytest.raises(ValueError, match="requires grad"):
            call(weight)
        with torch.no_grad():
            call(weight)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="requires grad"):
        op.exp(torch.autograd.forward_ad.make_dual(kind.array([1]), kind.array([1])))


@pytest.mark.kinds("torch")
def test_autograd_notices_a_write_to_out(kind):
    saved = kind.array([1, 2])
    loss = (kind.array([3, 4]).requires_grad_() * saved).sum()
    op.exp(saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        x = kind.array([0])
        assert op.exp(x, out=x).item() == 1


@pytest.mark.kinds("torch")
def test_a_pending_negation_is_applied(kind):
    x = kind.array([1 + 2j], "complex64").conj().imag
    assert x.is_neg()
    assert op.add(x, 0).item() == -2
    op.copy(kind.array([5]), out=x)
    assert x.item() == 5


def test_threads_at_once(kind, rng):
    x = kind.array(rng.normal(size=(300, 1000)))
    expected = kind.host(op.logsumexp(x, 0))
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: op.logsumexp(x, 0), range(40)):
            np.testing.assert_equal(kind.host(result), expected)


def run_python(code):
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], check=True, timeout=120, env=environment
    )


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_large_call_after_fork(library):
    run_python(f"""
        import os, signal, {library} as xp, onepass as op
        x = xp.zeros(1 << 22)
        expected = float(op.logsumexp(x))
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(float(op.logsumexp(x)) != expected)
        assert os.wait()[1] == 0 and float(op.logsumexp(x)) == expected
    """)


def test_only_numpy_is_imported():
    run_python("""
        import sys, onepass as op
        op.add([1], 2), op.info()
        assert not {"torch", "jax", "scipy", "cupy", "ml_dtypes"} & set(sys.modules)
    """)


def test_pytorch_without_the_exchange_api():
    run_python("""
        import torch, onepass as op
        torch.Tensor.__dlpack_c_exchange_api__ = None
        x = torch.arange(6.0).view(2, 3).T
        assert torch.equal(op.add(x, x), x + x)
        assert torch.allclose(op.logsumexp(x, 0), x.logsumexp(0))
    """)


def test_set_num_threads():
    before = op.info()["threads"]
    op.set_num_threads(3)
    assert op.info()["threads"] == 3
    op.set_num_threads(before)
    with pytest.raises(ValueError, match=r"^set_num_threads: the count must be from 1"):
        op.set_num_threads(0)


def test_a_first_import_after_fork():
    run_python("""
        import os, signal, torch
        x = torch.zeros(1 << 22) + 1
        if os.fork() == 0:
            signal.alarm(60)
            import onepass as op
            os._exit(op.add(x, x)[-1].item() != 2)
        assert os.wait()[1] == 0
    """)


def test_subnormals_are_kept_whatever_the_threads_were_told():
    run_python("""
        import numpy as np, torch, onepass as op
        x = np.full(1 << 22, 1e-40, np.float32)
        torch.set_flush_denormal(True)
        assert (op.multiply(x, 1).view(np.int32) == x.view(np.int32)).all()
        assert (torch.from_numpy(x[:1]) * 2).view(torch.int32) == 0
    """)


def test_a_jax_result_stays_on_its_host_device():
    run_python("""
        import os, jax, onepass as op
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
        x = jax.device_put(jax.numpy.ones(3), jax.devices("cpu")[1])
        assert op.exp(x).device == x.device
    """)


@pytest.mark.kinds("torch")
def test_a_view_of_a_storage_that_was_freed(kind):
    view = kind.array([1, 2, 3])[1:]
    view.untyped_storage().resize_(0)
    # Some versions of PyTorch refuse to export it.
    with pytest.raises((ValueError, TypeError), match=r"^exp: x (has no data|cannot share)"):
        op.exp(view)
