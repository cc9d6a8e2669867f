"""The `kind` fixture runs a test on every array library and device at hand.

ONEPASS_TEST_KINDS=torch-cuda,cupy names the kinds instead; one that is absent then fails.
"""

import contextlib
import functools
import importlib.util
import os

import numpy as np
import pytest

import onepass as op

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

FLOATS = ("float16", "bfloat16", "float32", "float64")


def numpy_dtype(name):
    return np.dtype(importlib.import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)


class Kind:
    """One library on one device."""

    def __init__(self, name):
        self.name = name
        self.library, _, device = name.partition("-")
        self.device = device or "cpu"
        self.xp = importlib.import_module(
            {"jax": "jax.numpy", "dpctl": "dpctl.tensor"}.get(self.library, self.library)
        )
        self.floats = [name for name in FLOATS if name != "bfloat16" or self.library != "dpctl"]

    def dtype(self, name):
        return getattr(self.xp, name) if self.library == "torch" else numpy_dtype(name)

    def array(self, values, dtype="float32"):
        host = np.array(values, order="C")
        if self.library == "torch":
            return self.xp.tensor(host, device=self.device).to(self.dtype(dtype))
        host = host.astype(numpy_dtype(dtype))
        if self.library == "jax":
            jax = importlib.import_module("jax")
            return jax.device_put(host, jax.devices(self.device)[0])
        return self.xp.asarray(host)

    def host(self, array):
        """As float64 in NumPy."""
        if self.library == "torch":
            return array.detach().double().cpu().numpy()
        return np.asarray(getattr(self.xp, "asnumpy", np.asarray)(array)).astype(np.float64)

    def assert_is(self, result, like, dtype):
        assert type(result) is type(like)
        assert self.library == "numpy" or result.device == like.device
        assert result.dtype == self.dtype(dtype)


def kind_names():
    if named := os.environ.get("ONEPASS_TEST_KINDS"):
        return named.split(",")
    names = ["numpy", "torch", "jax"]
    if any(found["device"].startswith("cuda") for found in op.info()["devices"]):
        names.append("torch-cuda")
        if importlib.util.find_spec("cupy"):
            names.append("cupy-cuda")
        if importlib.util.find_spec("jax_plugins"):
            names.append("jax-cuda")
    return names


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "kinds(*words): only kinds whose name holds one of the words"
    )
    config.addinivalue_line("markers", "large: needs 10 GB, or 20 on a GPU; run with --large")
    config.addinivalue_line(
        "markers", "huge(word=''): needs 64 GB on kinds whose name holds the word; add --huge"
    )


def pytest_addoption(parser):
    parser.addoption("--large", action="store_true", help="also test arrays of over 2**32 elements")
    parser.addoption("--huge", action="store_true", help="with --large, those that need 64 GB too")


def pytest_generate_tests(metafunc):
    if "kind" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("kinds")
        names = [
            name for name in kind_names() if not marker or any(word in name for word in marker.args)
        ]
        metafunc.parametrize("kind", names or [None], indirect=True)


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        kind = getattr(getattr(item, "callspec", None), "params", {}).get("kind", "")
        return kind is not None and all(
            config.getoption(f"--{name}") or not all(word in kind for word in marker.args)
            for name in ("large", "huge")
            for marker in item.iter_markers(name)
        )

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture
def kind(request):
    is_jax = request.param.startswith("jax")
    with importlib.import_module("jax").enable_x64() if is_jax else contextlib.nullcontext():
        yield Kind(request.param)


@pytest.fixture(scope="session")
def processes(tmp_path_factory):
    started = importlib.import_module("ranks").Processes(lambda: tmp_path_factory.mktemp("ranks"))
    yield started
    started.close()


@pytest.fixture
def on_ranks(kind, processes):
    """on_ranks(size, function, *arguments) runs the function on the kind's device."""
    return functools.partial(processes.run, kind.device)


@pytest.fixture
def rng():
    return np.random.default_rng(2027)


@pytest.fixture
def assert_close():
    def check(actual, expected, dtype="float32"):
        tolerance = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 3e-6, "float64": 1e-14}[dtype]
        assert actual.shape == np.shape(expected)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 4)

    return check
