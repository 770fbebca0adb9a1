"""Loading of classification datasets, labeled by a column or by file name."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from esngen.common.errors import InputError
from esngen.data.column_lookup import select_column, select_columns
from esngen.data.glitches import InputRanges
from esngen.data.recordings import Recordings
from esngen.data.recordings_builder import RecordingsBuilder
from esngen.data.selection import resolve_model_columns, select_default_inputs, select_model_inputs
from esngen.model.model import Model
from esngen.readers.number_patterns import NUMBER_PATTERN
from esngen.readers.table import Column


class LabeledRecordings(NamedTuple):
    """A classification dataset.

    Attributes:
        recordings: The inputs. They have no targets.
        labels: For each recording, shape (row_count,); "" where a row has no label.
        diagnostics: Messages for the user.
    """

    recordings: Recordings
    labels: list[NDArray[np.str_]]
    diagnostics: list[str]


def load_labeled_logs(
    paths: list[Path],
    *,
    inputs: str | None,
    label: str | None,
    sequence: str | None,
    missing: float | None = None,
    time: str | None = None,
    resample: str | None = None,
    input_names: list[str] | None = None,
    model: Model | None = None,
    input_ranges: InputRanges | None = None,
) -> LabeledRecordings:
    """Load labeled recordings. The parameters that are not listed are those of `load_training`.

    Args:
        label: The label column. If None, each file's name is the label of all its rows.
        input_names: The inputs of a trained model. If None, `inputs` defaults to every signal column.
        model: That model, whose period, units and missing-value markers apply.
    """
    builder = RecordingsBuilder(
        model,
        is_training=input_names is None,
        sequence=sequence,
        missing=missing,
        time=time,
        resample=resample,
        input_ranges=input_ranges,
    )
    file_labels = _parse_file_name_labels(paths, model) if label is None else {}
    for path in paths:
        log = builder.read_log(path, label)
        label_columns = [] if label is None else [select_column(log, label, "--label")]
        if input_names is not None:
            input_columns = resolve_model_columns(log, input_names, inputs, "--inputs") or []
        else:
            input_columns = [] if inputs is None else select_columns(log, inputs, "--inputs")
        source = builder.segment_log(log, input_columns + label_columns)
        if input_names is not None:
            input_columns = select_model_inputs(source, input_names, inputs, label_columns)
        elif not input_columns:
            input_columns = builder.find_previous_inputs(source) or select_default_inputs(
                source, label_columns
            )
        # The label column may also be the sequence column; each run of one label is then a recording.
        exclusive_columns = [column for column in label_columns if column is not source.sequence_column]
        source.check_distinct_roles({"an input": input_columns, "the label": exclusive_columns})
        labels = (
            _extract_labels(label_columns[0]) if label_columns else np.full(log.row_count, file_labels[path])
        )
        builder.add_log(source, input_columns, [], labels=labels)
    recordings = replace(builder.build_recordings(input_names), targets=[])
    return LabeledRecordings(recordings, builder.labels, builder.diagnostics)


def _parse_file_name_labels(paths: list[Path], model: Model | None) -> dict[Path, str]:
    """Return "wave" for "wave_03.csv", "wave (2).csv" and "wave_2024-01-02T10.csv".

    The number in "gear1_03.csv" is kept if it distinguishes classes that each have several files.
    """
    stems = {path: Path(re.sub(r"(?i)\.gz$", "", path.name)).stem for path in paths}
    labels = {path: re.sub(r"(?:[-_.#()\s\d]|(?<=\d)T(?=\d))+$", "", stems[path]) for path in paths}
    if unlabeled := [path for path in paths if not labels[path]]:
        raise InputError(
            f"the name of {unlabeled[0]} contains no label; name it like wave_03.csv, or use a label column"
        )
    numbered = {path: re.sub(r"[-_.#(\s]+\d+\)?$", "", stems[path]) for path in paths}
    if model:
        return {
            path: numbered[path] if numbered[path] in model.output_names else labels[path] for path in paths
        }
    if len(set(labels.values())) == 1 and len(set(numbered.values())) < len(set(paths)):
        return numbered
    for label in set(labels.values()):
        variants = Counter(numbered[path] for path in paths if labels[path] == label)
        is_attached = all(variant.removeprefix(label).isdigit() for variant in variants)
        if is_attached and len(variants) > 1 and min(variants.values()) > 1:
            labels |= {path: numbered[path] for path in paths if numbered[path] in variants}
    return labels


def _extract_labels(column: Column) -> NDArray[np.str_]:
    raw_text = column.cells.raw_text
    first_occurrences = raw_text.arg_unique()
    distinct_cells = raw_text.gather(first_occurrences)
    distinct_labels = [
        _format_label(cell, value)
        for cell, value in zip(distinct_cells, column.cells.values[first_occurrences], strict=True)
    ]
    indices = raw_text.replace_strict(distinct_cells, pl.Series(range(len(distinct_cells))))
    return np.array(distinct_labels).take(indices.to_numpy())


def _format_label(cell: str, value: float) -> str:
    """Format 1 and 1.0 as the same label. Words such as "none" are labels here, not missing values."""
    if cell.casefold() == "nan":
        return ""
    if not re.fullmatch(NUMBER_PATTERN, cell):
        return cell
    return "" if np.isnan(value) else repr(float(value) + 0.0).removesuffix(".0")  # -0.0 + 0.0 is 0.0
