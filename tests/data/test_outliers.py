"""The outlier detector, on generated signals into which known glitches are injected."""

import numpy as np
import pytest
from scipy.signal import lfilter

from esngen.data.outliers import find_outliers

ROW_COUNT = 1000
GLITCH_ROWS = {
    "single": [400],
    "repeated": list(range(7, ROW_COUNT, 23)),
    "runs": [*range(100, 106), *range(700, 703)],
    "ends": [0, ROW_COUNT - 1],
}


def apply_lag(u):
    return lfilter([0, 0.2], [1, -0.8], u)


def generate_noise(seed, row_count=ROW_COUNT):
    return 0.01 * np.random.default_rng(seed).normal(size=row_count)


def generate_plant(row_count=ROW_COUNT):
    """Return the columns [input, target], each between about 20 and 24."""
    u = np.repeat(np.random.default_rng(0).uniform(-2, 2, row_count // 5), 5)
    return 22 + np.c_[u, apply_lag(u) + generate_noise(1, row_count)]


def find_cells(table, **options):
    """Return the flagged [row, column] pairs of a table with one input and one target."""
    masks = find_outliers([table[:, :1]], [table[:, 1:]], **options)
    return np.argwhere(np.c_[masks.inputs[0], masks.targets[0]]).tolist()


@pytest.mark.parametrize("columns", [[0], [1], [0, 1]])
@pytest.mark.parametrize("pattern", GLITCH_ROWS)
@pytest.mark.parametrize("value", [-999, -127, 65535, 85, 0, 1234.5])
def test_finds_exactly_the_injected_glitches(value, pattern, columns):
    table, rows = generate_plant(), GLITCH_ROWS[pattern]
    table[np.ix_(rows, columns)] = value
    assert find_cells(table) == [[row, column] for row in rows for column in columns]


def test_finds_different_glitches_among_missing_values():
    table = generate_plant()
    table[::3, 1] = np.nan
    table[[10, 11, 200, 301, 500, 800], 1] = [65535, -999, 85, 0, 3e38, -4321]
    assert find_cells(table) == [[row, 1] for row in (10, 11, 200, 301, 500, 800)]


@pytest.mark.parametrize("value", [-127, 85, 5000])
@pytest.mark.parametrize("step", [0, 0.0625])
def test_finds_a_glitch_in_a_short_and_nearly_constant_column(step, value):
    table = generate_plant(40)
    table[:, 0] = 21.5 + step * (np.arange(40) % 9 == 0)
    table[17, 0] = value
    assert find_cells(table) == [[17, 0]]


@pytest.mark.parametrize("value", [0, 85, 31.7])
def test_finds_a_glitch_inside_the_range_of_a_smooth_signal(value):
    table = generate_plant()
    table[:, 1] = np.linspace(-50, 200, ROW_COUNT) + generate_noise(2)
    table[900, 1] = value
    assert find_cells(table) == [[900, 1]]


def test_finds_a_long_run_of_an_error_code():
    table = generate_plant()
    table[300:500, 0] = -999
    assert find_cells(table) == [[row, 0] for row in range(300, 500)]


def test_keeps_an_ordinary_zero_beside_a_glitch():
    table = generate_plant()
    table[:, 0] = np.rint(50 * np.sin(np.arange(ROW_COUNT) / 30))
    table[499:502, 0] = [0, -999, 0]
    table[480:499, 0] = table[502:520, 0] = 1
    assert find_cells(table) == [[500, 0]]


def generate_real_signals():
    rng, (noise, other_noise) = np.random.default_rng(3), map(generate_noise, (4, 5))
    pulse, pulses = (np.isin(np.arange(ROW_COUNT), rows) * 1.0 for rows in ([600], [90, 350, 420, 800]))
    step, on_off = (np.arange(ROW_COUNT) > 990) * 1.0, np.cumsum(rng.random(ROW_COUNT) < 0.03) % 2
    return {
        "one pulse": (pulse + noise, apply_lag(pulse) + other_noise),
        "static response": (pulses + noise, 2 * pulses + other_noise),
        "delayed response": (pulse + noise, np.roll(pulse, 20) + other_noise),
        "long dead time": (pulses + noise, np.roll(apply_lag(pulses), 60) + other_noise),
        "index pulses": (np.sin(np.arange(ROW_COUNT) / 20), (np.arange(ROW_COUNT) % 126 == 9) + noise),
        "full-scale pulses": (65535 * pulses, apply_lag(pulses) + noise),
        "pulses without response": (pulses, noise),
        "active-low pulses": (5 - 5 * pulses, noise),
        "late step": (step + noise, other_noise),
        "on/off": (on_off * (5 + noise), other_noise),
        "inrush": (on_off, np.abs(np.diff(on_off, prepend=0)) + noise),
        "heavy tails": (rng.standard_cauchy(ROW_COUNT), rng.standard_t(2, ROW_COUNT)),
        "counts": (rng.poisson(0.05, ROW_COUNT), rng.lognormal(0, 1.5, ROW_COUNT)),
        "constant and empty": (np.ones(ROW_COUNT), np.full(ROW_COUNT, np.nan)),
    }


@pytest.mark.parametrize("name", generate_real_signals())
def test_keeps_real_signals(name):
    assert find_cells(np.array(generate_real_signals()[name], float).T) == []


def test_separates_a_glitch_from_real_pulses():
    table = np.array(generate_real_signals()["static response"]).T
    table[200, 0] = -999
    assert find_cells(table) == [[200, 0]]


def test_splits_the_masks_by_recording_and_flags_a_forecast_column_in_both_roles():
    first, second = generate_plant()[:, 1:], generate_plant(100)[:, 1:]
    second[0] = 777
    masks = find_outliers([first, first[:0], second], [first, first[:0], second])
    for role in masks:
        assert [np.flatnonzero(mask).tolist() for mask in role] == [[], [], [0]]
    assert find_outliers([first, second], []).inputs[1][0, 0]


def test_a_declared_range_protects_all_values_but_codes():
    table = generate_plant()
    table[[100, 500, 900], 0] = [120, 85, 9000]
    assert find_cells(table, valid_input_ranges={0: (-55, 125)}) == [[500, 0], [900, 0]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("column", [0, 1])
def test_finds_values_near_the_largest_float(column):
    table = generate_plant()
    table[[400, 401], column] = 1.7e308, -1.7e308
    assert find_cells(table) == [[400, column], [401, column]]
