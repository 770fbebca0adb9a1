"""Training by one of the papers' methods (`--method`), with no multi-start search or model selection."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Real

import numpy as np

from esngen.common.arrays import FloatArray
from esngen.common.errors import InputError
from esngen.data.recordings import Recordings
from esngen.model.channel import stack_channels
from esngen.model.model import Model
from esngen.papers import erhan, steil
from esngen.papers.normalization import normalize_for_erhan, normalize_for_steil
from esngen.train.config import MAX_REFINED_UNIT_COUNT, TrainingConfig
from esngen.train.data.preprocessing import StandardizedDataset, standardize_dataset
from esngen.train.network.parameters import ParameterLayout
from esngen.train.parallel import ProgressCallback, use_training_numerics
from esngen.train.result import QuantizationEvaluator, TrainingResult

_VALIDATION_FRACTION = 0.2
_DIVERGENCE_THRESHOLD = 1e12
_UNUSED_SETTINGS = ("refine", "activation", "feedback", "effort")


def train_with_paper_method(
    recordings: Recordings,
    config: TrainingConfig,
    *,
    evaluator: QuantizationEvaluator,
    progress: ProgressCallback | None = None,
) -> TrainingResult:
    """Train on all of `recordings` by `config.method`.

    The validation metrics are those of a second model, trained without the last fifth of each output's
    targets. `progress` receives the method's name and the completed fraction.
    """
    _validate_config(config)
    method, report_progress = str(config.method), progress or (lambda stage, fraction: None)
    standardized = standardize_dataset(recordings, config.washout, config.input_ranges)
    loss_mask = standardized.batch.loss_mask
    training_counts = (1 - _VALIDATION_FRACTION) * loss_mask.sum(axis=0)
    validation_mask = loss_mask & (np.cumsum(loss_mask, axis=0) > training_counts)
    if method in steil.RULES:
        dataset, train_model = normalize_for_steil(standardized), _train_steil
    else:
        dataset, train_model = normalize_for_erhan(standardized), _train_erhan
    training_batch = replace(dataset.batch, weights=dataset.batch.weights * ~validation_mask)
    training_split = replace(dataset, batch=training_batch)
    with use_training_numerics():
        validation_model, _ = train_model(
            training_split, config, lambda fraction: report_progress(method, fraction / 2)
        )
        model, learning_rate = train_model(
            dataset, config, lambda fraction: report_progress(method, 0.5 + fraction / 2)
        )
    targets = np.concatenate(recordings.targets)

    def compute_validation_rmse(outputs: FloatArray) -> FloatArray:
        return np.asarray(np.sqrt(np.mean(np.square(outputs - targets), axis=0, where=validation_mask)))

    rmse = compute_validation_rmse(np.concatenate(validation_model.simulate(recordings.inputs)))
    mean_baseline_rmse = compute_validation_rmse(stack_channels(standardized.outputs).offset)
    fixed_outputs = evaluator.predict_fixed(validation_model, recordings.inputs)
    metadata = {key: value for key, value in config.to_metadata().items() if key not in _UNUSED_SETTINGS}
    metadata |= {
        "rate": learning_rate,
        "washout": dataset.washout,
        "rows": recordings.row_count,
        "warm_up_rows": dataset.washout,
    }
    warnings = [
        f"{method} predicts {name!r} no better than its mean does; try more units, a lower rate or no method"
        for name, output_rmse, baseline_rmse in zip(
            recordings.target_names, rmse, mean_baseline_rmse, strict=True
        )
        if output_rmse >= baseline_rmse
    ]
    return TrainingResult(
        model=replace(model, held_back_rmse=rmse, training=metadata),
        interrupted=False,
        warnings=warnings,
        validation_metrics={
            "mean": mean_baseline_rmse,
            "plain": rmse if method == "esn" else None,
            "refined": None if method == "esn" else rmse,
            "fixed": None
            if fixed_outputs is None
            else compute_validation_rmse(np.concatenate(fixed_outputs)),
        },
    )


def _validate_config(config: TrainingConfig) -> None:
    method, rate, default_config = str(config.method), config.rate, TrainingConfig()
    unused_settings = list(_UNUSED_SETTINGS)
    if method not in steil.RULES:
        unused_settings.append("output_leak")
    if method == "esn":
        unused_settings += ["epochs", "rate"]
    for setting in unused_settings:
        if getattr(config, setting) != getattr(default_config, setting):
            raise InputError(f"the method {method} does not use {setting}; omit {setting} or method")
    if rate is not None and (isinstance(rate, bool) or not isinstance(rate, Real) or not 0 < rate < math.inf):
        raise InputError(f"the rate must be a number above 0, not {rate!r}")
    if "rtrl" in method and config.units > MAX_REFINED_UNIT_COUNT:
        raise InputError(f"RTRL supports at most {MAX_REFINED_UNIT_COUNT} units, not {config.units}")


def _train_steil(
    dataset: StandardizedDataset, config: TrainingConfig, report_progress: Callable[[float], None]
) -> tuple[Model, float | None]:
    """Return the model and the learning rate. `config.output_leak` is the network's Δt."""
    rule, time_step = steil.RULES[str(config.method)], config.output_leak
    epoch_count, learning_rate = config.epochs or steil.EPOCH_COUNT, float(config.rate or steil.LEARNING_RATE)
    w = steil.initialize_weights(dataset, config.units, np.random.default_rng(config.seed))
    for epoch in range(epoch_count):
        report_progress(epoch / epoch_count)
        steil.train_weights(w, dataset.batch, rule, time_step, [learning_rate])
        if not np.abs(w).max() < _DIVERGENCE_THRESHOLD:
            raise InputError(f"{config.method} diverged at the rate {learning_rate:g}; set a lower rate")
    return steil.build_model(w, dataset, time_step), learning_rate


def _train_erhan(
    dataset: StandardizedDataset, config: TrainingConfig, report_progress: Callable[[float], None]
) -> tuple[Model, float | None]:
    """Return the model and the learning rate at which RTRL did not diverge, or None for the ESN."""
    layout = ParameterLayout(len(dataset.inputs), config.units, len(dataset.outputs))
    method, batch, rng = str(config.method), dataset.batch, np.random.default_rng(config.seed)
    report_progress(0)
    if method == "esn":
        return erhan.build_model(erhan.train_esn(erhan.create_reservoir(layout, rng), batch), dataset), None
    if method.startswith("esn"):
        initial_network = erhan.initialize_from_esn(layout, batch, rng)
    else:
        initial_network = erhan.initialize_randomly(layout, rng)
    epoch_count = config.epochs or erhan.EPOCH_COUNT
    network, learning_rate = erhan.train_rtrl(
        initial_network,
        batch,
        epoch_count,
        float(config.rate or erhan.LEARNING_RATE),
        batch_updates=method.endswith("batch"),
        epoch_callback=lambda epoch, _: report_progress(epoch / epoch_count),
    )
    return erhan.build_model(network, dataset), learning_rate
