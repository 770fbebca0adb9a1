"""Reads logs and arrays for a trained model. Every command that runs a model reads through here."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from esngen.common.arrays import create_default_names, to_matrix
from esngen.common.errors import InputError
from esngen.data.recordings import Recordings
from esngen.data.selection import load_for_model
from esngen.model.model import Model
from esngen.model.time_index import find_time_order
from esngen.pipeline.array_order import find_target_orders, list_recordings, order_labels
from esngen.pipeline.dataset import Dataset
from esngen.pipeline.heads.registry import get_head
from esngen.pipeline.reader_options import ReaderOptions


def load_model_dataset(
    model: Model, paths: list[Path], options: ReaderOptions, *, with_ground_truth: bool
) -> Dataset:
    """Read the columns that `model` needs, under its channel names, at its period and in its units.

    Args:
        model: The model that will run on the data.
        paths: The logs; exactly one if `with_ground_truth` is false.
        options: The user's overrides.
        with_ground_truth: Whether to also read the targets or labels that the outputs are compared with.
    """
    if with_ground_truth:
        return get_head(model).load_evaluation_dataset(model, paths, options)
    (path,) = paths
    recordings, diagnostics = load_for_model(
        path,
        model.input_names,
        [],
        inputs=options.inputs,
        sequence=options.sequence,
        missing=options.missing,
        time=options.time,
        resample=options.resample,
        ignored_target_count=len(model.outputs),
        model=model,
    )
    return Dataset(recordings, diagnostics=diagnostics)


def convert_model_dataset(model: Model, u: Any, y: Any) -> Dataset:
    """Convert arrays or data frames, as `esngen.fit` takes them, to a dataset with ground truth for `model`.

    `y` is the targets, or a classifier's labels. A forecaster's targets default to `u`.
    """
    if y is None and not model.horizon:
        raise InputError(f"the {'labels' if model.classes else 'targets'} y are missing")
    inputs = [model.to_input_matrix(frame)[find_time_order(frame)] for frame in list_recordings(u)]
    if model.classes:
        recordings = Recordings.create_with_forward_fill(model.input_names, [], inputs, [])
        return Dataset(recordings, order_labels(y, u))
    names, targets = model.output_names, []
    has_default_names = names in [create_default_names(prefix, len(names)) for prefix in "uy"]
    for frame in list_recordings(u if y is None else y):
        by_name = not has_default_names or set(names) <= set(getattr(frame, "columns", ()))
        targets.append(to_matrix(frame, "the targets", names if by_name else None))
        if targets[-1].shape[1] != len(names):
            raise InputError(f"the targets must have the shape (rows, {len(names)}), not {targets[-1].shape}")
    recordings = Recordings.from_arrays(inputs, targets)  # checks the lengths
    targets = [matrix[order] for matrix, order in zip(targets, find_target_orders(u, y), strict=True)]
    recordings = replace(recordings, input_names=model.input_names, target_names=names, targets=targets)
    return Dataset(recordings.shift_targets(model.horizon))
