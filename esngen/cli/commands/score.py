"""`esngen score`."""

import re
from pathlib import Path

import typer

from esngen.cli.arguments import ScoreArguments
from esngen.cli.output import (
    check_plot_path,
    print_diagnostics,
    print_json,
    print_line,
    print_table,
    save_plot,
    warn_of_clamped_rows,
)
from esngen.common.errors import InputError
from esngen.common.text import format_count
from esngen.model.model import Model, load
from esngen.pipeline.heads.registry import get_head
from esngen.pipeline.log_loading import load_model_dataset
from esngen.pipeline.online_evaluation import DutyCycle
from esngen.pipeline.reader_options import ReaderOptions
from esngen.pipeline.scoring import Score, ScoringOptions, score_dataset
from esngen.pipeline.wav_pair import resolve_log_paths

# By key of `Score.references`: the title of the reference run, and that of the main run.
_RUN_TITLES = {"frozen": ("frozen", "learning"), "free_run": ("free run", "observer")}


def run_command(arguments: ScoreArguments) -> None:
    options = ScoringOptions(
        skipped_row_count=arguments.skipped_row_count,
        measurement_interval=arguments.measurement_interval,
        max_rmse=_parse_rmse_limits(arguments.max_rmse or []),
        rule=arguments.online,
        rate=arguments.rate,
        duty_cycle=_parse_duty_cycle(arguments),
    )
    paths, reader_options = resolve_log_paths(arguments.data, arguments.reader_options)
    model_files = [arguments.model_file, *filter(None, [arguments.compare])]
    check_plot_path(arguments.plot, *model_files, *paths, force=arguments.force)
    model, *other_models = map(load, model_files)
    options.check_model(model)
    scores = [_score_logs(model, paths, reader_options, options)]
    try:
        scores += [_score_logs(other, paths, reader_options, options) for other in other_models]
    except InputError as error:
        raise InputError(f"for --compare {arguments.compare}: {error}") from None

    if arguments.plot:
        save_plot(arguments.plot, model, scores[0].evaluation, _describe_run(options))
    _print_notes(scores, options)
    if arguments.as_json:
        print_json(scores[0].serialize(options.max_rmse, *scores[1:]))
    elif other_models:
        _print_comparison(model_files, scores)
    else:
        _print_score(scores[0])
    if failures := scores[0].describe_exceeded_limits(options.max_rmse):
        print_diagnostics(failures, "error")
        raise typer.Exit(1)


def _score_logs(
    model: Model, paths: list[Path], reader_options: ReaderOptions, options: ScoringOptions
) -> Score:
    return score_dataset(
        model, load_model_dataset(model, paths, reader_options, with_ground_truth=True), options
    )


def _describe_run(options: ScoringOptions) -> str:
    if options.measurement_interval:
        return f"With a measurement every {format_count(options.measurement_interval, 'row')}"
    return f"Online learning by {options.rule.upper()}" if options.rule else ""


def _print_notes(scores: list[Score], options: ScoringOptions) -> None:
    print_diagnostics(
        dict.fromkeys(message for score in scores for message in score.clamped_rows.dataset.diagnostics)
    )
    for score in scores:
        warn_of_clamped_rows(score.clamped_rows)
    if options.rule and not options.duty_cycle:
        print_diagnostics(
            ["with a target on every row, this mainly measures tracking; --learn-on 1/7 withholds some"]
        )
    if options.measurement_interval and not scores[-1].references:
        print_diagnostics(["the model of --compare has no observer, so it runs without measurements"])


def _list_runs(score: Score) -> list[tuple[str, object]]:
    """Return each run's title and evaluation. A single run has no title."""
    for key, reference in score.references.items():
        return list(zip(_RUN_TITLES[key], (reference, score.evaluation), strict=True))
    return [("", score.evaluation)]


def _print_score(score: Score) -> None:
    for title, evaluation in _list_runs(score):
        print_table(get_head(score.model).tabulate_evaluation(score.model, evaluation, title or "output"))
    if row_count := score.clamped_rows.row_count:
        print_line(f"The log has {format_count(row_count, 'row')} with a clamped input.")


def _print_comparison(model_files: list[Path], scores: list[Score]) -> None:
    """Print one table if the models predict the same quantities, and otherwise a table for each."""
    first, second = (
        (
            score.model.horizon,
            score.model.classes,
            [(channel.name, channel.unit) for channel in score.model.outputs],
        )
        for score in scores
    )
    if first != second:
        for model_file, score in zip(model_files, scores, strict=True):
            print_line(f"{model_file}:")
            _print_score(score)
        return
    evaluations = {
        f"{model_file}, {title}" if title else str(model_file): evaluation
        for model_file, score in zip(model_files, scores, strict=True)
        for title, evaluation in _list_runs(score)
    }
    print_table(get_head(scores[0].model).tabulate_comparison(scores[0].model, evaluations))


def _parse_rmse_limits(values: list[str]) -> dict[str, float]:
    limits: dict[str, float] = {}
    for value in values:
        name, _, text = value.rpartition("=")  # a column name may contain "="
        if name in limits:
            raise InputError(f"--max-rmse is given twice for {name!r}; give one limit for each output")
        try:
            limits[name] = float(text if name else "")
        except ValueError:
            raise InputError(f"--max-rmse takes NAME=VALUE, such as temp=1.5, not {value!r}") from None
    return limits


def _parse_duty_cycle(arguments: ScoreArguments) -> DutyCycle | None:
    if (text := arguments.learn_on) is None:
        return None
    if not arguments.online:
        raise InputError("--learn-on needs --online bpdc or --online rls")
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not match or not 0 < int(match[1]) < int(match[2]):
        raise InputError(f"--learn-on takes N/M with 0 < N < M, such as 24/168, not {text!r}")
    return DutyCycle(int(match[1]), int(match[2]))
