"""The synthetic systems, compared with stored values and with SciPy's integrators."""

from typing import get_args

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from esngen.cli.arguments import TaskName
from esngen.data.synthetic import (
    SYNTHETIC_SYSTEMS,
    generate_mackey_glass,
    generate_narma10,
    generate_roessler,
    generate_second_order,
    generate_tenth_order,
    generate_thesis_narma,
)

# The inputs and targets in the first and the last of 60 rows, for seed 1.
STORED_ROWS = {
    "narma": [[0.51182162, 0, 0], [0.47190972, 0.3695568, 0.90646738]],
    "narma10": [[0.25591081, 0.1], [0.23595486, 0.55225197]],
    "roessler": [[0.50209297, -0.51350423, 0.20940866], [1.14383456, 0.04317813, -0.08474797]],
    "second-order": [[0.25591081, 0.25591081], [0.23595486, 0.36187204]],
    "mackey-glass": [
        [1.20709297, 0, 0, 0, 0.50650186],
        [1.29894354, 1.22629891, 1.10089956, 0.82560723, 0.71781643],
    ],
    "tenth-order": [[0.25591081, 0, 0.1], [0.23595486, 0.34164345, 0.55225197]],
}


@pytest.mark.parametrize("name", SYNTHETIC_SYSTEMS)
def test_system_matches_stored_rows(name):
    rows = np.hstack(SYNTHETIC_SYSTEMS[name].generate(60, 1))
    np.testing.assert_allclose(rows[[0, -1]], STORED_ROWS[name], rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", SYNTHETIC_SYSTEMS)
def test_system_is_seeded_and_bounded_at_any_length(name):
    generate, input_names, target_names = SYNTHETIC_SYSTEMS[name]
    for row_count in (1, 200):
        u, y = generate(row_count, 0)
        assert (u.shape, y.shape) == ((row_count, len(input_names)), (row_count, len(target_names)))
    logs = [np.hstack(generate(1500, seed)) for seed in (0, 0, 1, 2, 3)]
    assert np.array_equal(logs[0], logs[1])
    assert not np.array_equal(logs[0][:, -1], logs[2][:, -1])
    assert np.abs(logs).max() < 30


def test_thesis_narma_input_spans_the_unit_interval():
    u, _ = generate_thesis_narma(200, seed=1)
    assert 0 <= u.min() < 0.05 and 0.95 < u.max() < 1


def test_narma10_stays_bounded():
    assert generate_narma10(100_000, seed=1)[1].max() <= 1.25


def test_narma10_redraws_the_inputs_that_cause_divergence():
    u, y = generate_narma10(2000, seed=83)
    first_draw = np.random.default_rng(83).uniform(0, 0.5, 2000)
    assert np.flatnonzero(u[:, 0] != first_draw).tolist() == list(range(861, 961))
    assert y[960, 0] == pytest.approx(0.54000579, abs=1e-8)
    assert y.max() <= 1.25


def test_second_order_system_stays_bounded():
    assert generate_second_order(20_000, seed=2)[1].max() < 1


def test_tenth_order_second_input_is_the_first_delayed_by_nine_rows():
    u, _ = generate_tenth_order(60, seed=3)
    assert np.array_equal(u[9:, 1], u[:-9, 0]) and not u[:9, 1].any()


def test_roessler_matches_scipy_from_the_published_initial_state():
    def compute_derivative(t, z):
        return [-z[1] - z[2], z[0] + 0.2 * z[1], 0.2 + z[0] * z[2] - 5.7 * z[2]]

    times = np.arange(301) / 10
    z = solve_ivp(compute_derivative, (0, 30), [0.495, -0.116, -0.3], t_eval=times, rtol=1e-9).y.T
    u, y = generate_roessler(300)
    np.testing.assert_allclose(u, z[:-1, [0, 2]], atol=2e-3)
    np.testing.assert_allclose(y[:, 0], z[1:, 1], atol=2e-3)


def test_mackey_glass_matches_the_method_of_steps():
    segments = [lambda t: 0.0]
    for start in range(0, 119, 17):

        def compute_derivative(t, y, history=segments[-1]):
            return -0.1 * y + 0.2 * history(t - 17) / (1 + history(t - 17) ** 10)

        initial_value = segments[-1](start) if start else [1.2]
        result = solve_ivp(
            compute_derivative, (start, start + 17), initial_value, dense_output=True, rtol=1e-8
        )
        segments.append(result.sol)
    expected = np.array([segments[1 + t // 17](t)[0] for t in range(119)])
    u, y = generate_mackey_glass(35)
    np.testing.assert_allclose(y[:, 0], expected[84:], atol=3e-3)
    np.testing.assert_allclose(u[34], expected[[34, 28, 22, 16]], atol=3e-3)


def test_task_command_writes_full_precision(esngen_cli, tmp_path):
    assert set(get_args(TaskName)) == set(SYNTHETIC_SYSTEMS)
    process = esngen_cli("task", "tenth-order", "--rows", 40, "--seed", 5, "-o", "t.csv")
    assert "--inputs u,lag9 --targets y" in process.stderr
    actual = np.loadtxt(tmp_path / "t.csv", delimiter=",", skiprows=1)
    assert np.array_equal(actual, np.hstack(generate_tenth_order(40, 5)))
    esngen_cli("task", "narma", "--rows", 0, status=2)
