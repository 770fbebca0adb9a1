"""Synthetic benchmark systems: NARMA, and the four systems of Steil 2004, section IV.

Every generator takes `(row_count, seed)`, and returns inputs of shape (row_count, input_count) and targets of
shape (row_count, target_count). In Steil's systems, a row pairs the inputs at step k with a later target.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.jit import compile_loop
from esngen.data.recordings import Recordings

_NARMA_MAX_DELAY = 10  # in steps; both NARMA systems start from a zero history of this length
_NARMA10_MAX_OUTPUT = 1.25  # a higher output is treated as divergence
_NARMA10_REDRAW_COUNT = 100

_ROESSLER_INITIAL_STATE = (0.495, -0.116, -0.3)
_ROESSLER_TIME_STEP = 0.1

_MACKEY_GLASS_INITIAL_VALUE = 1.2
_MACKEY_GLASS_DELAY = 17  # in rows, as are the lags and the horizon
_MACKEY_GLASS_LAGS = (0, 6, 12, 18)
_MACKEY_GLASS_HORIZON = 84
_MACKEY_GLASS_STEPS_PER_ROW = 30


def generate_thesis_narma(row_count: int, seed: int = 0) -> tuple[FloatArray, FloatArray]:
    """Generate u(n), and d1(n) and d2(n), of the NARMA system of Erhan 2004, section 3.1.

    The thesis's constant input is omitted, because the model has biases.
    """
    u = np.concatenate([np.zeros(_NARMA_MAX_DELAY), np.random.default_rng(seed).uniform(0, 1, row_count)])
    d = np.zeros((len(u), 2))
    for n in range(_NARMA_MAX_DELAY, len(u)):
        d[n, 0] = u[n - 5] * u[n - 10] + u[n - 2] * d[n - 2, 1]
        d[n, 1] = u[n - 1] * u[n - 3] + u[n - 2] * d[n - 2, 0]
    return u[_NARMA_MAX_DELAY:, None], d[_NARMA_MAX_DELAY:]


def generate_narma10(row_count: int, seed: int = 0) -> tuple[FloatArray, FloatArray]:
    """Generate u(n) and y(n + 1), the first output that u(n) affects, of the tenth-order NARMA system.

    A rare run of large inputs makes the system diverge. When y exceeds 1.25, the last 100 inputs are redrawn.
    """
    rng = np.random.default_rng(seed)
    u = np.concatenate([np.zeros(_NARMA_MAX_DELAY), rng.uniform(0, 0.5, row_count)])
    y = np.zeros(len(u) + 1)
    n = _NARMA_MAX_DELAY
    while n < len(u):
        y[n + 1] = 0.3 * y[n] + 0.05 * y[n] * y[n - 9 : n + 1].sum() + 1.5 * u[n - 9] * u[n] + 0.1
        n += 1
        if y[n] > _NARMA10_MAX_OUTPUT:
            redraw_start = max(_NARMA_MAX_DELAY, n - _NARMA10_REDRAW_COUNT)
            u[redraw_start:n] = rng.uniform(0, 0.5, n - redraw_start)
            n = redraw_start
    return u[_NARMA_MAX_DELAY:, None], y[_NARMA_MAX_DELAY + 1 :, None]


def generate_tenth_order(row_count: int, seed: int = 0) -> tuple[FloatArray, FloatArray]:
    """Generate Steil's tenth-order system: `generate_narma10`, with u(k - 9) as a second input."""
    u, y = generate_narma10(row_count, seed)
    delayed_u = np.vstack([np.zeros((9, 1)), u])[:row_count]
    return np.hstack([u, delayed_u]), y


def generate_second_order(row_count: int, seed: int = 0) -> tuple[FloatArray, FloatArray]:
    """Generate u(k) and y(k + 1) of Steil's second-order system.

    The denominator has +y(k)². The paper prints -y(k)², with which the system diverges.
    """
    u, y = np.random.default_rng(seed).uniform(0, 0.5, row_count), [0.0, 0.0]
    for input_value in u.tolist():
        previous, current = y[-2:]
        y.append(current * previous * (current + 0.25) / (1 + current**2 + previous**2) + input_value)
    return u[:, None], np.array(y[2:])[:, None]


def generate_roessler(row_count: int, seed: int = 0) -> tuple[FloatArray, FloatArray]:
    """Generate z1(k) and z3(k), and z2(k + 1), of the Rössler attractor.

    Seed 0 uses the paper's initial state, and other seeds perturb it.
    """
    z = _integrate_roessler(_ROESSLER_INITIAL_STATE + _draw_perturbation(seed, 3), row_count + 1)
    return z[:-1, [0, 2]], z[1:, [1]]


def generate_mackey_glass(row_count: int, seed: int = 0) -> tuple[FloatArray, FloatArray]:
    """Generate y(k), y(k - 6), y(k - 12) and y(k - 18), and y(k + 84), of the Mackey-Glass series.

    Seed 0 gives the standard benchmark series, with y(0) = 1.2 and zero history. Other seeds perturb y(0).
    """
    initial_value = _MACKEY_GLASS_INITIAL_VALUE + _draw_perturbation(seed, 1)[0]
    max_lag = max(_MACKEY_GLASS_LAGS)
    y = np.pad(_integrate_mackey_glass(initial_value, row_count + _MACKEY_GLASS_HORIZON), (max_lag, 0))
    k = max_lag + np.arange(row_count)[:, None]
    return y[k - np.array(_MACKEY_GLASS_LAGS)], y[k + _MACKEY_GLASS_HORIZON]


class SyntheticSystem(NamedTuple):
    """A generator, and the names of the columns that it returns."""

    generate: Callable[[int, int], tuple[FloatArray, FloatArray]]
    input_names: list[str]
    target_names: list[str]

    def generate_recordings(self, row_count: int, seed: int) -> Recordings:
        """Generate a dataset of one recording."""
        inputs, targets = self.generate(row_count, seed)
        return Recordings(self.input_names, self.target_names, [inputs], [targets])


# The keys are the choices of `esngen task`.
SYNTHETIC_SYSTEMS = {
    "narma": SyntheticSystem(generate_thesis_narma, ["u"], ["d1", "d2"]),
    "narma10": SyntheticSystem(generate_narma10, ["u"], ["y"]),
    "roessler": SyntheticSystem(generate_roessler, ["z1", "z3"], ["z2"]),
    "second-order": SyntheticSystem(generate_second_order, ["u"], ["y"]),
    "mackey-glass": SyntheticSystem(generate_mackey_glass, [f"lag{k}" for k in _MACKEY_GLASS_LAGS], ["y"]),
    "tenth-order": SyntheticSystem(generate_tenth_order, ["u", "lag9"], ["y"]),
}


def _draw_perturbation(seed: int, size: int) -> FloatArray:
    return np.random.default_rng(seed).uniform(-0.3, 0.3, size) if seed else np.zeros(size)


@compile_loop()
def _compute_roessler_derivative(z: FloatArray) -> FloatArray:
    return np.array([-z[1] - z[2], z[0] + 0.2 * z[1], 0.2 + z[0] * z[2] - 5.7 * z[2]])


@compile_loop()
def _integrate_roessler(z: FloatArray, row_count: int) -> FloatArray:
    """Integrate with fourth-order Runge-Kutta from the initial state `z`."""
    trajectory, h = np.empty((row_count, 3)), _ROESSLER_TIME_STEP
    for k in range(row_count):
        for i in range(3):
            trajectory[k, i] = z[i]
        k1 = _compute_roessler_derivative(z)
        k2 = _compute_roessler_derivative(z + h / 2 * k1)
        k3 = _compute_roessler_derivative(z + h / 2 * k2)
        k4 = _compute_roessler_derivative(z + h * k3)
        z = z + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return trajectory


@compile_loop()
def _compute_mackey_glass_derivative(y: float, delayed_y: float) -> float:
    return -0.1 * y + 0.2 * delayed_y / (1 + delayed_y**10)


@compile_loop()
def _integrate_mackey_glass(y: float, row_count: int) -> FloatArray:
    """Integrate with fourth-order Runge-Kutta. The delayed value at a half step is interpolated linearly."""
    trajectory, h = np.empty(row_count), 1 / _MACKEY_GLASS_STEPS_PER_ROW
    delay_line = np.zeros(_MACKEY_GLASS_DELAY * _MACKEY_GLASS_STEPS_PER_ROW)
    for n in range(row_count * _MACKEY_GLASS_STEPS_PER_ROW):
        if n % _MACKEY_GLASS_STEPS_PER_ROW == 0:
            trajectory[n // _MACKEY_GLASS_STEPS_PER_ROW] = y
        delayed_start, delayed_end = delay_line[n % len(delay_line)], delay_line[(n + 1) % len(delay_line)]
        delayed_midpoint = (delayed_start + delayed_end) / 2
        delay_line[n % len(delay_line)] = y
        k1 = _compute_mackey_glass_derivative(y, delayed_start)
        k2 = _compute_mackey_glass_derivative(y + h / 2 * k1, delayed_midpoint)
        k3 = _compute_mackey_glass_derivative(y + h / 2 * k2, delayed_midpoint)
        k4 = _compute_mackey_glass_derivative(y + h * k3, delayed_end)
        y += h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return trajectory
