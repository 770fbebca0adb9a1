"""Model factories for the tests."""

import dataclasses

import numpy as np

from esngen import Channel, Model
from esngen.model.front_end import FrontEnd
from esngen.model.observer import SCHEDULE_LENGTH, Observer


def create_dense_model(units=10, inputs=1, outputs=2, seed=0, **options):
    """Return a dense tanh model with a spectral radius of 0.8. `options` go to `Model.from_weights`."""
    rng = np.random.default_rng(seed)
    w = rng.uniform(-1, 1, (units, units))
    weights = {
        "w_in": rng.uniform(-1, 1, (units, inputs)),
        "w": w * 0.8 / abs(np.linalg.eigvals(w)).max(),
        "bias": rng.uniform(-0.5, 0.5, units),
        "w_out": rng.uniform(-1, 1, (outputs, inputs + units)),
        "out_bias": rng.uniform(-1, 1, outputs),
    }
    return Model.from_weights(**{**weights, **options})


def create_random_model(seed, unit_counts=(1, 2, 3, 5, 8, 10, 11, 13, 17, 24, 33, 60)):
    """Return an arbitrary valid model, possibly unstable or badly scaled, with one of `unit_counts`."""
    rng = np.random.default_rng(seed)
    input_count, unit_count, output_count = rng.integers(1, 7), rng.choice(unit_counts), rng.integers(1, 4)
    has_integer_inputs, density = rng.random() < 0.4, rng.choice([1, 1, 0.6, 0.2, 0.02])

    def draw_weights(*shape):
        row_shape = (shape[0], *[1] * (len(shape) - 1))
        row_scale = 10 ** rng.uniform(-4, 3, row_shape) if rng.random() < 0.3 else 0.5
        return rng.normal(size=shape) * row_scale * (rng.random(shape) < density)

    def draw_channel(name, is_integer):
        scale = 10 ** rng.uniform(1, 7) if is_integer else 10 ** rng.uniform(-4, 5)
        samples = scale * (rng.normal(size=20) + rng.choice([0, 3, -100]) * (not is_integer or scale < 1e5))
        return Channel.from_samples(name, np.rint(samples) if is_integer else samples, 2)

    has_feedback = rng.random() < 0.4
    readout_mask = np.r_[np.ones(input_count + unit_count), np.full(output_count, has_feedback)]
    return Model(
        inputs=[draw_channel(f"u{i}", has_integer_inputs) for i in range(input_count)],
        outputs=[draw_channel(f"y{i}", False) for i in range(output_count)],
        activation=str(rng.choice(["tanh", "sigmoid", "quadratic"])),
        linear=rng.random(unit_count) < rng.choice([0, 0, 0.3, 1], p=[0.3, 0.3, 0.3, 0.1]),
        w_in=draw_weights(unit_count, input_count),
        w=draw_weights(unit_count, unit_count),
        w_fb=draw_weights(unit_count, output_count) * has_feedback,
        bias=draw_weights(unit_count),
        leak=np.where(
            rng.random(unit_count) < rng.choice([0, 0.5, 1]), 10 ** rng.uniform(-4, 0, unit_count), 1
        ),
        w_out=draw_weights(output_count, len(readout_mask)) * readout_mask,
        out_bias=draw_weights(output_count),
        output_leak=rng.choice([1, 1, 0.5, 0.003]),
        x0=rng.uniform(-1, 1, unit_count) * (rng.random() < 0.5),
        y0=rng.uniform(-1, 1, output_count),
    )


def rename_inputs(model, names):
    pairs = zip(model.inputs, names, strict=True)
    return dataclasses.replace(
        model, inputs=[dataclasses.replace(channel, name=name) for channel, name in pairs]
    )


def add_stages(model, decimation_factor=4, products=((0, 0),), has_initial_gain=True, seed=0):
    """Return `model` with a front end and an initial state, and random weights for both."""
    rng, input_count = np.random.default_rng(seed), len(model.inputs)

    def insert_columns(weights):
        columns = rng.uniform(-0.2, 0.2, (len(weights), len(products)))
        return np.hstack([weights[:, :input_count], columns, weights[:, input_count:]])

    return dataclasses.replace(
        model,
        front_end=FrontEnd(decimation_factor, products),
        w_in=insert_columns(model.w_in),
        w_out=insert_columns(model.w_out),
        x0_gain=rng.uniform(-1, 1, (model.units, input_count)) if has_initial_gain else None,
    )


def create_random_staged_model(seed):
    """Return a small model of `create_random_model`, with a random selection of stages."""
    model, rng = create_random_model(seed, unit_counts=(1, 3, 8, 13)), np.random.default_rng(seed)
    products = rng.integers(0, len(model.inputs), (rng.integers(0, 4), 2)).tolist()
    decimation_factor = int(rng.choice([1, 2, 8, 64]))
    has_initial_gain = rng.random() < 0.6 or (decimation_factor == 1 and not products)
    return add_stages(model, decimation_factor, products, has_initial_gain, seed)


def add_random_observer(model, seed=0, scale=0.2):
    """Return `model` with an observer whose gains have a standard deviation of `scale`."""
    rng, output_count = np.random.default_rng(seed), len(model.outputs)
    gains = scale * rng.normal(size=(SCHEDULE_LENGTH, output_count, model.units + 3 * output_count))
    return dataclasses.replace(model, observer=Observer(gains, rng.integers(0, 9, output_count)))
