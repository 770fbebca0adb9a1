"""A second family of simulated plants, which is only ever scored. No default may be chosen on it."""

import numpy as np
from numpy.random import Generator
from plants import Log, Plant, apply_lag, apply_resonance, generate_lowpass_noise, generate_steps


def simulate_transformer(row_count: int, rng: Generator) -> Log:
    """Winding and oil temperatures under a rapidly varying load current and a slow air temperature."""
    load = generate_steps(row_count, rng, 300, 0.2, 1) * (1 + 0.3 * rng.normal(size=row_count))
    air = 0.2 * apply_lag(generate_steps(row_count, rng, 2000), 500)
    oil = apply_lag(air + 0.7 * load**2, 900)
    return np.column_stack([load, air]), np.column_stack([oil + 0.4 * apply_lag(load**2, 60), oil])


def simulate_two_axis_mount(row_count: int, rng: Generator) -> Log:
    """Two actuators and two sensors on a structure with four lightly damped modes."""
    u = np.column_stack([generate_lowpass_noise(row_count, rng, 0.7) for _ in range(2)])
    modes = ((41, 0.3), (17, 1.2), (9.5, 2.2), (5.2, 2.8))  # (period, direction in radians)
    responses = [(apply_resonance(u @ [np.cos(a), np.sin(a)], period, 0.98), a) for period, a in modes]
    return u, np.sum(
        [np.outer(response, [np.cos(2 * a), np.sin(2 * a)]) for response, a in responses], axis=0
    )


def simulate_pendulum(row_count: int, rng: Generator) -> Log:
    """A damped pendulum under a torque that swings it well beyond its linear range."""
    u, y, speed = 0.25 * generate_lowpass_noise(row_count, rng, 0.2), np.zeros(row_count), 0.0
    for t in range(1, row_count):
        speed += 0.25 * (u[t] - np.sin(y[t - 1]) - 0.25 * speed)
        y[t] = y[t - 1] + 0.25 * speed
    return u, y


def simulate_reservoir_level(row_count: int, rng: Generator) -> Log:
    """A level that integrates the difference between a filling pump and a measured demand."""
    demand, pump, y = generate_steps(row_count, rng, 60, 0.2, 0.8), np.zeros(row_count), np.zeros(row_count)
    for t in range(1, row_count):
        pump[t] = float(y[t - 1] < (1 if pump[t - 1] else -1))
        y[t] = y[t - 1] + 0.03 * (pump[t] - demand[t])
    return np.column_stack([pump, demand]), apply_lag(y, 4)


def simulate_heat_exchanger(row_count: int, rng: Generator) -> Log:
    """An outlet temperature whose gain and time constant both fall as the flow rises."""
    flow, steam = generate_steps(row_count, rng, 35, 0.3, 1), generate_steps(row_count, rng, 50, 0, 1)
    y = np.zeros(row_count)
    for t in range(1, row_count):
        y[t] = y[t - 1] + 0.05 * (steam[t] - y[t - 1]) - 0.15 * flow[t] * y[t - 1]
    return np.column_stack([flow, steam]), apply_lag(y, 3)


def simulate_boiler_drum(row_count: int, rng: Generator) -> Log:
    """An inverse response, observed briefly: the level first moves against its final direction."""
    u = generate_steps(row_count, rng, 20)
    return u, 1.6 * apply_lag(u, 18) - 0.8 * apply_lag(u, 3)


UNSEEN_PLANTS = {
    "transformer": Plant(simulate_transformer, 20_000, 0.02),
    "two_axis_mount": Plant(simulate_two_axis_mount, 6000, 0.03),
    "pendulum": Plant(simulate_pendulum, 3000, 0.02),
    "reservoir_level": Plant(simulate_reservoir_level, 2500, 0.03, 5),
    "heat_exchanger": Plant(simulate_heat_exchanger, 1000, 0.04, 4),
    "boiler_drum": Plant(simulate_boiler_drum, 300, 0.08, 3),
}
