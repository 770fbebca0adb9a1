"""Runs a model on a dataset and renders the results as one HTML page."""

import math
from pathlib import Path

from esngen.common.errors import ExportError
from esngen.common.overwrite import add_checksum, has_signature, verify_checksum
from esngen.common.text import escape_control_characters
from esngen.model.model import Model
from esngen.pipeline.clamped_rows import find_clamped_rows
from esngen.pipeline.dataset import Dataset
from esngen.pipeline.heads.registry import get_head
from esngen.pipeline.model_description import describe_size, describe_structure, describe_validation
from esngen.quantize.format_selection import choose_plan
from esngen.quantize.integer_reference import run_plan
from esngen.render.environment import create_environment
from esngen.report.input_ranges import tabulate_input_ranges
from esngen.report.plot_style import encode_data_url
from esngen.report.prediction_plots import plot_closed_loop, plot_evaluation
from esngen.report.resources import tabulate_resources
from esngen.report.settling import SETTLING_THRESHOLD, TRIAL_COUNT, measure_settling, plot_settling
from esngen.report.weight_plot import plot_weights

_MIN_CLOSED_LOOP_ROW_COUNT = 20
_TITLE_SEARCH_BYTES = 4000


def render_report(
    model: Model,
    dataset: Dataset,
    *,
    model_name: str,
    log_names: list[str],
    skipped_row_count: int = 0,
    with_resources: bool = True,
) -> str:
    """Return a self-contained HTML page.

    Args:
        model: The model to evaluate.
        dataset: From `load_model_dataset`, with ground truth. Its diagnostics appear on the page.
        model_name: The page's title.
        log_names: The names of the files that `dataset` was read from.
        skipped_row_count: The rows at the start of each recording that the metrics exclude.
        with_resources: Whether to build the model for each core and measure a step.
    """
    head, inputs = get_head(model), dataset.recordings.inputs
    outputs = {"float": model.simulate(inputs)}
    fixed_point_format = quantization_error = None
    try:
        plan = choose_plan(model).plan
        outputs["fixed point"] = [run_plan(plan, recording) for recording in inputs]
        fixed_point_format = str(plan.number_format)
    except ExportError as error:
        quantization_error = str(error)
    evaluations = {
        title: head.evaluate_outputs(model, predictions, dataset, skipped_row_count)
        for title, predictions in (outputs | head.predict_baselines(model, inputs)).items()
    }
    settling_curve = measure_settling(model, inputs, outputs["float"])
    longest_recording = max(inputs, key=len)
    has_closed_loop_plot = model.closes_loop and len(longest_recording) >= _MIN_CLOSED_LOOP_ROW_COUNT
    clamped_rows = find_clamped_rows(model, dataset)
    input_range_table, out_of_range_input_names = tabulate_input_ranges(clamped_rows)
    resource_table, resource_errors = tabulate_resources(model) if with_resources else (None, [])

    environment = create_environment("report", autoescape=True, finalize=_format_value)
    environment.filters["data_url"] = encode_data_url
    page = environment.get_template("report.html.jinja").render(
        model=model,
        head=head,
        size_text=describe_size(model),
        structure_sentences=describe_structure(model),
        validation_sentences=describe_validation(model),
        model_name=model_name,
        log_names=log_names,
        diagnostics=dataset.diagnostics,
        row_count=sum(map(len, inputs)),
        recording_count=len(inputs),
        skipped_row_count=skipped_row_count,
        main_plot=plot_evaluation(model, evaluations["float"]),
        metrics_table=head.tabulate_comparison(model, evaluations),
        fixed_point_format=fixed_point_format,
        quantization_error=quantization_error,
        validation_table=head.tabulate_stored_validation(model),
        closed_loop_plot=plot_closed_loop(model, longest_recording) if has_closed_loop_plot else None,
        input_range_table=input_range_table,
        out_of_range_input_names=out_of_range_input_names,
        clamped_row_count=clamped_rows.row_count,
        settling_curve=settling_curve,
        settling_plot=plot_settling(settling_curve) if settling_curve else None,
        settling_trial_count=TRIAL_COUNT,
        settling_threshold=f"{SETTLING_THRESHOLD:.0%}",
        min_leak=float(model.leak.min()),
        max_leak=float(model.leak.max()),
        weight_plot=plot_weights(model),
        resource_table=resource_table,
        resource_errors=resource_errors,
    )
    return add_checksum(page)


def is_unedited_report(path: Path) -> bool:
    """Return whether `path` is a report that matches its checksum, or an older one that has none."""
    has_title = has_signature(path, ": esngen report</title>", _TITLE_SEARCH_BYTES)
    return has_title and verify_checksum(path.read_bytes()) is not False


def _format_value(value: object) -> object:
    """Format a value on the page, before Jinja escapes it. Markup from the template's macros is unchanged."""
    if hasattr(value, "__html__"):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else escape_control_characters(str(value))
