"""tests/zdnn has the tests of the accelerator itself."""

import numpy as np
import pytest

import onepass as op


def test_a_build_without_zdnn_names_the_option():
    built = "zdnn" in op.info()["backends"]
    with pytest.raises(ValueError, match="only nnpa:0" if built else "-DONEPASS_ZDNN=ON"):
        op.exp(np.ones(3), device="nnpa:1")
