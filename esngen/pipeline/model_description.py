"""Sentences about a model's structure and its validation, which `train` and the report share."""

import numpy as np

from esngen.common.text import format_count, quote
from esngen.model.model import Model
from esngen.pipeline.metadata import parse_finite_array

_VALIDATION_METHODS = {
    "recordings": "Validated on whole recordings of the training data.",
    "blocks": "Validated on contiguous blocks of the training data.",
    "log": "Validated on a separate log, which had no part in training or model selection.",
}


def describe_size(model: Model) -> str:
    """Return "10 tanh units", or "4 linear units"."""
    return format_count(model.units, f"{'linear' if model.linear.all() else model.activation} unit")


def describe_structure(model: Model) -> list[str]:
    """Return a sentence for each optional stage that `model` has, and one for its unused inputs."""
    sentences = []
    if (factor := model.front_end.decimation_factor) > 1:
        sentences.append(
            f"Its front end decimates by {factor}: step takes every row, and the network advances "
            f"once in {factor} rows, on their mean."
        )
    if products := model.network_inputs[len(model.inputs) :]:
        sentences.append(f"Its front end adds the products {', '.join(quote(p.name) for p in products)}.")
    if model.x0_gain is not None and model.x0_gain.any():
        names = np.compress(model.x0_gain.any(axis=0), model.input_names).tolist()
        sentences.append(f"Its initial state depends on the first row of {', '.join(map(quote, names))}.")
    if model.observer is not None:
        sentences.append(
            "It has an observer: correct_state corrects its state by a measurement of the outputs."
        )
    if names := find_unused_inputs(model):
        sentences.append(f"Inputs with no weight, which keep their index: {', '.join(map(quote, names))}.")
    return sentences


def find_unused_inputs(model: Model) -> list[str]:
    """Return the names of the inputs that no weight reads, directly or through a product."""
    input_count = len(model.inputs)
    is_used = np.asarray(np.vstack([model.w_in, model.w_out[:, : len(model.network_inputs)]]).any(axis=0))
    for index, factor_indices in enumerate(model.front_end.products, input_count):
        is_used[list(factor_indices)] |= is_used[index]
    if model.x0_gain is not None:
        is_used[:input_count] |= model.x0_gain.any(axis=0)
    return [name for index, name in enumerate(model.input_names) if not is_used[index]]


def describe_validation(model: Model) -> list[str]:
    """Return how `model` was validated and the confidence interval of its RMSE, where it stores them."""
    sentences = []
    if method := _VALIDATION_METHODS.get(str(model.metadata.get("validation_method"))):
        sentences.append(method)
    interval = parse_finite_array(model.metadata.get("held_back_interval"), (len(model.outputs), 2))
    if interval is not None:
        ranges = [
            f"{low:.3g} to {high:.3g} for {quote(name)}"
            for name, (low, high) in zip(model.output_names, interval, strict=True)
        ]
        sentences.append(f"The 90% confidence interval of the validation RMSE is {', '.join(ranges)}.")
    return sentences
