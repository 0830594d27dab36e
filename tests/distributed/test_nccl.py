"""Gradients between GPUs. NCCL itself needs two of them; all that surrounds it runs here without any."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import gpu, jobs

pytestmark = jobs.needs_mpi


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    gpu.require_opencl()
    cache = os.environ.get("POCL_CACHE_DIR") or Path(os.environ["LIONET_CACHE"]) / "pocl"
    return jobs.results(tmp_path_factory.mktemp("job"), "gpu_ranks", 2, POCL_CACHE_DIR=cache)


def test_gradients_on_opencl_go_through_the_host(found):
    np.testing.assert_allclose(found["staged"], found["reference"], atol=1e-6)


@pytest.mark.parametrize("name", ["direct", "direct_and_eager"])
def test_an_all_reduce_between_devices_gives_the_same_weights(found, name):
    for weights, sums, warnings in found[name]:
        np.testing.assert_allclose(weights, found["reference"][0], atol=1e-6)
        assert (sums, warnings) == (1 + 3 * 2, [])  # a trial, and two buckets a step


@gpu.needs_compiler
def test_sums_on_a_stream_of_their_own_overlap_the_backward_pass(found):
    for weights, (_, first_bucket, *_) in found["on_its_own_stream"]:  # which comes after the trial
        np.testing.assert_allclose(weights, found["reference"][0], atol=1e-6)
        assert any(name.startswith("convolution, weight gradient") for name in first_bucket)


@pytest.mark.parametrize(("name", "reason"), [("wrong", "its sum differs from MPI's"), ("failing", "the cable is out")])
def test_all_ranks_fall_back_to_mpi_if_one_finds_a_fault(found, name, reason):
    for weights, sums, (warning,) in found[name]:
        np.testing.assert_allclose(weights, found["reference"][0], atol=1e-6)
        assert sums <= 1 and warning.endswith(f"on rank 1, {reason}")
