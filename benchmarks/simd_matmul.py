"""CPU time of RTRL's per-row matrix product, three ways: python benchmarks/simd_matmul.py."""

import time

import numba
import numpy as np
import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that its threads can be limited)
from threadpoolctl import threadpool_limits

from esngen.train.network.simd_matmul import LANE_COUNT, allocate_aligned_zeros, multiply_matrices

UNIT_COUNTS = (4, 10, 20, 40)
MULTIPLY_ADDS_PER_RUN = 500_000_000
RUN_COUNT = 5


@numba.njit
def repeat_simd(a, b, product, repeat_count):
    for _ in range(repeat_count):
        multiply_matrices(a, b, product)


@numba.njit
def repeat_blas(a, b, product, repeat_count):
    for _ in range(repeat_count):
        np.dot(a, b, product)


@numba.njit(fastmath={"contract"})
def repeat_loop(a, b, product, repeat_count):
    for _ in range(repeat_count):
        for i in range(a.shape[0]):
            product[i] = 0
            for j in range(a.shape[1]):
                factor = a[i, j]
                for k in range(b.shape[1]):
                    product[i, k] += factor * b[j, k]


def measure_nanoseconds(repeat_product, a: np.ndarray, b: np.ndarray) -> float:
    """Return the lowest CPU time per product over several runs."""
    product = allocate_aligned_zeros(len(a), b.shape[1])
    repeat_product(a, b, product, 1)  # compiles
    np.testing.assert_allclose(product, a @ b, atol=1e-4)
    repeat_count, durations = MULTIPLY_ADDS_PER_RUN // (len(a) * b.size), []
    for _ in range(RUN_COUNT):
        start = time.process_time()
        repeat_product(a, b, product, repeat_count)
        durations.append(time.process_time() - start)
    return 1e9 * min(durations) / repeat_count


def main() -> None:
    rng = np.random.default_rng(0)
    print("| Units | Product | SIMD kernel, ns | BLAS, ns | Plain loop, ns |\n|---|---|---|---|---|")
    for unit_count in UNIT_COUNTS:
        # One input and one output, without feedback.
        state_count = unit_count + 1
        trainable_count = state_count * (unit_count + 2) + 3 * unit_count
        column_count = (trainable_count // LANE_COUNT + 1) * LANE_COUNT
        a = rng.normal(size=(unit_count, state_count)).astype(np.float32)
        b = allocate_aligned_zeros(state_count, column_count)
        b[:] = rng.normal(size=b.shape)
        with threadpool_limits(1):
            times = [measure_nanoseconds(method, a, b) for method in (repeat_simd, repeat_blas, repeat_loop)]
        shape = f"{unit_count} x {state_count} by {state_count} x {column_count}"
        print(f"| {unit_count} | {shape} |", " | ".join(f"{value:,.0f}" for value in times), "|", flush=True)


if __name__ == "__main__":
    main()
