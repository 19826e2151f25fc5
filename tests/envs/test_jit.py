"""The undocumented numba options of envs/kernels/jit.py still do what the simulators rely on."""

import numba
import numpy as np
import pytest

from saferl_dual.envs.kernels.jit import outlined, portable


def identity(table):
    """With reference counting, to return an array adds to its count."""
    return table


def compiled_code(decorator):
    function = decorator(identity)
    signature = (numba.typeof(np.zeros((1, 1))),)
    function.compile(signature)
    return function.inspect_llvm(signature)


@pytest.fixture(scope="module")
def default_code():
    return compiled_code(numba.njit)


@pytest.mark.parametrize("decorator", [portable, outlined], ids=["portable", "outlined"])
def test_a_per_world_function_has_no_reference_counts_and_no_wrappers(decorator, default_code):
    code = compiled_code(decorator)
    for symbol in ("@NRT_incref", "@_ZN7cpython", "@cfunc."):
        assert symbol in default_code
        assert symbol not in code
