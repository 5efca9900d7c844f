"""How an error of a step is told from a lack of memory, on the host or on a GPU."""

from types import SimpleNamespace

import pytest

from arno.worker.step_errors import outcome_of

JOB = SimpleNamespace(mirror="/mirror", code="/code", spec=None)


@pytest.mark.parametrize(
    ("error", "ending"),
    [
        (RuntimeError("CUDA out of memory. Tried to allocate 3725.29 GiB."), "gpu_memory"),
        (RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4000000000 bytes."), "gpu_memory"),
        (RuntimeError("RESOURCE_EXHAUSTED: Failed to allocate request for 2.99GiB on device ordinal 0"), "gpu_memory"),
        (
            RuntimeError("OOM when allocating tensor with shape[9,9] on /device:GPU:0 by allocator GPU_0_bfc"),
            "gpu_memory",
        ),
        (MemoryError("Out of memory allocating 8,000,000,000 bytes (allocated so far: 0 bytes)."), "gpu_memory"),
        (MemoryError("Unable to allocate 7.28 TiB for an array"), "memory"),
        (RuntimeError("RESOURCE_EXHAUSTED: Quota exceeded for requests a minute"), "error"),
    ],
    ids=["torch", "jax", "jax-on-a-device", "tensorflow", "cupy", "numpy", "a-quota"],
)
def test_a_full_gpu_is_known_by_each_librarys_words(error, ending):
    assert outcome_of(error, JOB).ending == ending
