"""Training by the papers' methods, through `esngen.fit` and `esngen train`."""

from typing import get_args

import numpy as np
import pytest

import esngen
from esngen.common.errors import InputError
from esngen.data.synthetic import generate_second_order
from esngen.papers import steil
from esngen.train.config import Method


@pytest.mark.parametrize("method", get_args(Method))
def test_method_learns_unnormalized_data_and_exports(method, tmp_path):
    def generate_log(seed):
        u, y = generate_second_order(300, seed)
        return 101_325 + 50 * u, 1e-4 * y

    epoch_count = {"esn-rtrl": 30, "random-rtrl": 30, "esn-rtrl-batch": 300}.get(method)
    model = esngen.fit(*generate_log(0), units=6, method=method, epochs=epoch_count)
    u, y = generate_log(1)
    rmse = np.sqrt(np.mean((model.predict(u) - y)[20:] ** 2))
    assert rmse < 0.35 * y.std() and model.held_back_rmse[0] == pytest.approx(rmse, rel=0.5)
    assert (model.units, model.training["method"]) == (6, method)
    model.save(tmp_path / "net.json")
    assert esngen.export(esngen.load(tmp_path / "net.json"), tmp_path, precision="fixed").exists()


def test_cli_passes_method_settings(esngen_cli, tmp_path):
    u, y = generate_second_order(200, 0)
    np.savetxt(tmp_path / "log.csv", np.c_[u, y], delimiter=",", header="u,y", comments="")
    options = ("--method", "bpdc-all", "--epochs", 2, "--rate", 0.1, "--output-leak", 0.5)
    esngen_cli("train", "log.csv", "--targets", "y", *options, "-o", "m.json")
    model = esngen.load(tmp_path / "m.json")
    expected = esngen.fit(u, y, method="bpdc-all", epochs=2, rate=0.1, output_leak=0.5)
    np.testing.assert_allclose(model.w, expected.w, atol=1e-12)
    assert set(model.leak) == {0.5} and set(steil.RULES) < set(get_args(Method))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "bdpc"}, "must be one of"),
        ({"epochs": 5}, "give a method"),
        ({"method": "bpdc", "epochs": 0}, "epochs must be"),
        ({"method": "bpdc", "rate": float("nan")}, "rate must be"),
        ({"method": "bpdc", "rate": 1000}, "diverged"),
        ({"method": "bpdc", "units": 1}, "at least 2"),
        ({"method": "aprl", "refine": "ekf"}, "does not use refine"),
        ({"method": "esn", "epochs": 3}, "does not use epochs"),
        ({"method": "esn-rtrl", "units": 41}, "at most 40"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        esngen.fit(*generate_second_order(100), **settings)


def test_warns_if_no_better_than_mean_baseline():
    noise = np.random.default_rng(0).normal(size=(2, 300))
    with pytest.warns(UserWarning, match="bpdc predicts 'y' no better than its mean"):
        esngen.fit(*noise, method="bpdc")
