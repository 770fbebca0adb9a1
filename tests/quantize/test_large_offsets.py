"""A small signal on a large offset: export succeeds, or gives advice that works."""

import dataclasses
import re

import numpy as np
import pytest

import esngen
from esngen import Channel
from esngen.common.errors import ExportError
from esngen.quantize.affine import quantize_values
from esngen.quantize.quantizer import choose_input_quantization
from esngen.render.manifest import Manifest
from esngen.verify.host import HostRunner, run_header
from tests.support.models import create_dense_model

NOISE = np.random.default_rng(0).uniform(-1, 1, 300)


def create_model(inputs, outputs):
    channels = {
        "inputs": [Channel.from_samples("u", inputs, 2)],
        "outputs": [Channel.from_samples("y", outputs, 8)],
    }
    return dataclasses.replace(create_dense_model(3, outputs=1), **channels)


@pytest.mark.parametrize("precision", ["float", "fixed"])
@pytest.mark.parametrize(
    "columns",
    [
        {"u": 16e6 + 3 * NOISE, "y": NOISE},
        {"u": NOISE, "y": -16e6 + 3 * NOISE},
        {"u": 101325.3 + 0.05 * NOISE, "y": NOISE},
        {"u": np.rint(1.7e9 + 20 * NOISE), "y": 3e12 + 50 * NOISE},
    ],
)
def test_following_the_hint_gives_an_accurate_header(columns, precision, tmp_path):
    model = create_model(*columns.values())
    with pytest.raises(ExportError) as error:
        esngen.export(model, tmp_path, precision=precision)
    assert "--precision" not in str(error.value)
    origins = {name: float(value) for value, name in re.findall(r"(\S+) from '(\w)'", str(error.value))}
    assert origins.keys() == {name for name, values in columns.items() if abs(values[0]) > 1}
    inputs, outputs = (values - origins.get(name, 0) for name, values in columns.items())
    header = esngen.export(create_model(inputs, outputs), tmp_path, precision=precision)
    actual = run_header(header, inputs) + origins.get("y", 0)
    assert actual == pytest.approx(model.simulate(columns["u"]), abs=0.01 * outputs.std(), rel=0)


def test_counts_up_to_the_limit_of_int32_convert_without_float(tmp_path):
    counts = np.rint(2.1e9 + 1e6 * NOISE)
    model = create_model(counts, NOISE)
    header = esngen.export(model, tmp_path, precision="fixed")
    runner = HostRunner(header, manifest := Manifest.from_header(header))
    (scale,) = manifest.plan.inputs
    codes = runner.run_function("quantize_int", np.r_[counts, -(2**31), 2**31 - 1][:, None])[:, 0]
    assert codes[:-2] == pytest.approx((counts - scale.real_offset) * scale.gain, abs=1.5)
    assert codes[-2:].tolist() == [scale.low, scale.high]


def test_zero_has_an_exact_code():
    scale = choose_input_quantization(Channel("rate", -1.2345, 2.7183))
    code = quantize_values([scale], np.zeros((1, 1)))[0, 0]
    assert abs(scale.real_offset * scale.gain + code) < 0.01


def test_a_range_that_is_too_wide_for_16_bits_is_named(tmp_path):
    model = create_model(5 + NOISE, NOISE)
    channel = dataclasses.replace(model.inputs[0], low=-1, high=40_001, training_range=(0, 40_000))
    model = dataclasses.replace(model, inputs=[channel], held_back_rmse=[1e-3])
    with pytest.raises(ExportError, match=r"'u'.*narrower --input-range; otherwise use --precision float"):
        esngen.export(model, tmp_path, precision="fixed")
    esngen.export(model, tmp_path, precision="float")
