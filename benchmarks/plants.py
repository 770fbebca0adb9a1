"""Simulated plants of many kinds, so that the trainer's defaults are not tuned to a few measured logs.

Each `simulate_` function takes a row count and a random generator, and returns (inputs, noise-free outputs).
Time constants and periods are in rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import signal

from esngen.common.arrays import FloatArray

Log = tuple[FloatArray, FloatArray]


def generate_steps(
    row_count: int, rng: Generator, hold_time: int, low: float = -1, high: float = 1
) -> FloatArray:
    """Return a piecewise-constant signal of uniform levels, each lasting about `hold_time` rows."""
    lengths = rng.integers(hold_time // 3 + 1, 5 * hold_time // 3 + 2, row_count)
    return np.repeat(rng.uniform(low, high, row_count), lengths)[:row_count]


def generate_lowpass_noise(row_count: int, rng: Generator, bandwidth: float) -> FloatArray:
    """Return Gaussian noise of about unit variance. `bandwidth` is a fraction of the Nyquist frequency."""
    noise = signal.lfilter(*signal.butter(2, bandwidth), rng.normal(size=row_count))
    return np.asarray(noise / np.sqrt(bandwidth))


def apply_lag(u: FloatArray, time_constant: float) -> FloatArray:
    """Apply a first-order low-pass filter with unit DC gain."""
    pole = np.exp(-1 / time_constant)
    return np.asarray(signal.lfilter([0, 1 - pole], [1, -pole], u))


def apply_resonance(u: FloatArray, period: float, pole_radius: float) -> FloatArray:
    """Apply a second-order resonant filter with unit DC gain."""
    denominator = np.array([1, -2 * pole_radius * np.cos(2 * np.pi / period), pole_radius**2])
    return np.asarray(signal.lfilter([0, denominator.sum()], denominator, u))


def simulate_wiener_hammerstein(row_count: int, rng: Generator) -> Log:
    """A diode-like static nonlinearity between two linear filters."""
    u = generate_lowpass_noise(row_count, rng, 0.4)
    filtered = signal.lfilter(*signal.cheby1(3, 0.5, 0.17), u)
    rectified = filtered - 0.2 * np.logaddexp(0, 4 * (filtered - 0.3))
    return u, signal.lfilter(*signal.cheby2(3, 40, 0.3), rectified)


def simulate_lightly_damped(row_count: int, rng: Generator) -> Log:
    """Two modes that ring for hundreds of rows, driven through a soft actuator saturation."""
    u = generate_lowpass_noise(row_count, rng, 0.5)
    force = np.tanh(0.6 * u)
    return u, apply_resonance(force, 31, 0.995) + 0.4 * apply_resonance(force, 9, 0.99)


def simulate_integrating_motor(row_count: int, rng: Generator) -> Log:
    """A motor's position, with a dead zone. The command reverses at the ends of travel."""
    u, y, speed = generate_steps(row_count, rng, 25), np.zeros(row_count), 0.0
    for t in range(1, row_count):
        if abs(y[t - 1]) > 1 and u[t] * y[t - 1] > 0:
            u[t:] *= -1
        speed += 0.2 * (u[t] - np.clip(u[t], -0.1, 0.1) - speed)
        y[t] = y[t - 1] + 0.02 * speed
    return u, y


def simulate_dead_time(row_count: int, rng: Generator) -> Log:
    """A square-law heater with a transport delay of 14 rows."""
    u = generate_steps(row_count, rng, 15, 0, 1)
    return u, apply_lag(apply_lag(np.concatenate([np.zeros(14), u[:-14]]) ** 2, 12), 3)


def simulate_mixer(row_count: int, rng: Generator) -> Log:
    """A mixer with two outputs, whose flow sets its time constant. The fourth input has no effect."""
    flow, feed = generate_steps(row_count, rng, 40, 0.2, 1), generate_steps(row_count, rng, 25, 0, 1)
    heat = generate_lowpass_noise(row_count, rng, 0.05)
    y = np.zeros((row_count, 2))
    for t in range(1, row_count):
        concentration, temperature = y[t - 1]
        reaction = 0.03 * concentration * np.exp(0.7 * temperature)
        y[t, 0] = concentration + 0.15 * flow[t] * (feed[t] - concentration) - reaction
        y[t, 1] = temperature - 0.1 * flow[t] * temperature + 0.02 * heat[t] + reaction
    return np.column_stack([flow, feed, heat, generate_lowpass_noise(row_count, rng, 0.1)]), y


def simulate_hysteresis(row_count: int, rng: Generator) -> Log:
    """A Bouc-Wen oscillator."""
    u, y = generate_lowpass_noise(row_count, rng, 0.15), np.zeros(row_count)
    position = speed = force = 0.0
    for t in range(row_count):
        for _ in range(5):
            speed += 0.06 * (u[t] - 0.1 * speed - position - force)
            force += 0.06 * (speed - 0.8 * abs(speed) * force - 0.2 * speed * abs(force))
            position += 0.06 * speed
        y[t] = position
    return u, y


def simulate_draining_tank(row_count: int, rng: Generator) -> Log:
    """A pump fills a tank that drains by a square-root law into a second, which can overflow."""
    u, y = np.maximum(0, 0.5 + 0.2 * generate_lowpass_noise(row_count, rng, 0.03)), np.zeros(row_count)
    upper_level = lower_level = 0.25
    for t in range(row_count):
        upper_level = max(0, upper_level + 0.04 * (u[t] - np.sqrt(upper_level)))
        net_inflow = np.sqrt(upper_level) - np.sqrt(lower_level)
        y[t] = lower_level = np.clip(lower_level + 0.03 * net_inflow, 0, 0.4)
    return u, y


def simulate_slow_oven(row_count: int, rng: Generator) -> Log:
    """Two coupled, radiating zones that heat up from a cold start, observed for only a few time constants."""
    u = np.column_stack([generate_steps(row_count, rng, hold_time, 0, 1) for hold_time in (110, 130)])
    y = np.zeros((row_count, 2))
    for t in range(1, row_count):
        previous = y[t - 1]
        heat_flow = u[t] * [1, 0.6] - 0.8 * previous - 0.4 * previous**2 + 0.3 * (previous[::-1] - previous)
        y[t] = previous + heat_flow / 150
    return u, np.column_stack([apply_lag(y[:, 0], 15), apply_lag(y[:, 1], 20)])


def simulate_noisy_linear(row_count: int, rng: Generator) -> Log:
    """A damped second-order system under a random binary input."""
    u = np.sign(generate_steps(row_count, rng, 5))
    return u, apply_lag(apply_resonance(u, 20, 0.8), 2)


def simulate_rectified_drive(row_count: int, rng: Generator) -> Log:
    """A belt drive whose pulse-counting sensor measures the magnitude of the speed."""
    u = generate_steps(row_count, rng, 5) + 0.2
    return u, apply_lag(np.abs(apply_resonance(apply_lag(u, 4), 11, 0.85)), 0.7)


def simulate_rolling_ball(row_count: int, rng: Generator) -> Log:
    """A ball on a beam, nearly a double integrator, stabilized by a controller whose command is the input."""
    u, y, speed = 0.5 * generate_steps(row_count, rng, 12), np.zeros(row_count), 0.0
    for t in range(1, row_count):
        u[t] -= 0.5 * y[t - 1] + 4 * speed
        speed += 0.01 * np.sin(u[t]) - 0.02 * speed
        y[t] = y[t - 1] + speed
    return u, y


def simulate_friction_stage(row_count: int, rng: Generator) -> Log:
    """A finely sampled positioning stage with dry friction. The input is its controller's force."""
    setpoint = apply_lag(apply_lag(generate_steps(row_count, rng, 700), 120), 120)
    u, y, speed = np.zeros(row_count), np.zeros(row_count), 0.0
    for t in range(1, row_count):
        u[t] = 30 * (setpoint[t] - y[t - 1]) - 2 * speed
        speed += 0.01 * (u[t] - 0.7 * speed - 0.25 * np.tanh(30 * speed) + 0.03)
        y[t] = y[t - 1] + 0.002 * speed
    return u, y


def simulate_furnace(row_count: int, rng: Generator) -> Log:
    """A first-order lag with a short dead time."""
    u = generate_lowpass_noise(row_count + 3, rng, 0.15)
    return u[3:], -apply_lag(u[:-3], 2)


def simulate_flexible_arm(row_count: int, rng: Generator) -> Log:
    """The acceleration of an arm with two lightly damped modes and a weak cubic nonlinearity."""
    u = generate_lowpass_noise(row_count, rng, 0.6)
    bending = apply_resonance(u, 25, 0.99) - 0.7 * apply_resonance(u, 7.5, 0.98)
    return u, np.diff(bending + 0.002 * bending**3, n=2, prepend=[0, 0])


def simulate_neutralization(row_count: int, rng: Generator) -> Log:
    """Acid and base flow into a tank, whose pH follows a steep titration curve."""
    u = np.column_stack([generate_steps(row_count, rng, 30), generate_steps(row_count, rng, 45)])
    return u, apply_lag(np.arcsinh(12 * apply_lag(u[:, 0] - 0.7 * u[:, 1], 10)), 2)


class Plant(NamedTuple):
    simulate_log: Callable[[int, Generator], Log]
    row_count: int  # of the training log
    noise_level: float  # on the training targets, as a fraction of their standard deviation
    noise_time_constant: float = 0.1  # real disturbances are seldom white

    def generate_logs(self, seed: int = 0) -> tuple[Log, Log]:
        """Return a noisy training log and a noise-free test log, with arrays of shape (rows, channels)."""
        rng = np.random.default_rng(seed)
        u, y = (np.c_[values] for values in self.simulate_log(self.row_count, rng))
        test_u, test_y = (np.c_[values] for values in self.simulate_log(max(self.row_count, 2000), rng))
        noise = np.column_stack([apply_lag(rng.normal(size=len(y)), self.noise_time_constant) for _ in y.T])
        return (u, y + self.noise_level * y.std(axis=0) * noise / noise.std()), (test_u, test_y)


PLANTS = {
    "wiener_hammerstein": Plant(simulate_wiener_hammerstein, 10_000, 0.01),
    "lightly_damped": Plant(simulate_lightly_damped, 4000, 0.02),
    "integrating": Plant(simulate_integrating_motor, 3000, 0.01),
    "dead_time": Plant(simulate_dead_time, 1500, 0.05, 5),
    "several_inputs": Plant(simulate_mixer, 2000, 0.03),
    "hysteresis": Plant(simulate_hysteresis, 6000, 0.01),
    "draining_tank": Plant(simulate_draining_tank, 800, 0.05, 20),
    "slow_oven": Plant(simulate_slow_oven, 600, 0.03, 30),
    "noisy_linear": Plant(simulate_noisy_linear, 150, 0.2, 2),
    "rectified_drive": Plant(simulate_rectified_drive, 300, 0.05),
    "rolling_ball": Plant(simulate_rolling_ball, 500, 0.05, 10),
    "friction_stage": Plant(simulate_friction_stage, 25_000, 0.002),
    "furnace": Plant(simulate_furnace, 150, 0.2, 8),
    "flexible_arm": Plant(simulate_flexible_arm, 500, 0.02),
    "neutralisation": Plant(simulate_neutralization, 1000, 0.08, 3),
}
