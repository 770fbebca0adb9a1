"""Conversion of dates and times of day from text to seconds."""

from itertools import product

import numpy as np
import polars as pl

from esngen.common.arrays import FloatArray

_SAMPLE_LENGTH = 200
_DATE_FORMATS = [
    date_format.replace("%Y", year_format)
    for year_format in ("%y", "%Y")
    for date_format in ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d.%m.%Y", "%d-%m-%Y", "%Y-%m-%d", "%d %b %Y")
] + ["%Y.%m.%d", "%d-%b-%y", "%d-%b-%Y"]
_TIME_FORMATS = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %H.%M.%S", " %I:%M:%S%.f %p", " %I:%M %p", "")
_DATE_PATTERN = r"^\d{1,4}[-/. ]\w{1,3}[-/. ]\d{1,4}"

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_WEEKDAY = r"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) +)?"
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*"
_DAY, _YEAR, _TIME = (
    r"(?P<day>\d\d?)",
    r"(?P<year>(?:19|20)\d\d)\b",
    r"(?P<time>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?)",
)
# Each pattern is paired with the replacement for its year. These two contain no comma, so they are one cell.
_UNIX_DATE_PATTERNS = (
    (rf"{_WEEKDAY}{_MONTH} +{_DAY} +{_TIME}(?: [A-Z]{{3,5}})? {_YEAR}", "${year}"),  # ctime, date(1)
    (rf"{_WEEKDAY}{_MONTH} +{_DAY} +{_TIME}", "2000"),  # syslog
)
_OTHER_DATE_PATTERNS = (
    (rf"^(?:\w+,? +)?{_MONTH} +{_DAY},? {_YEAR},? +{_TIME}", "${year}"),  # __DATE__ and __TIME__
    (
        rf"^(?:[A-Z]\w+,? +)?{_DAY}[ /]{_MONTH}[ /]{_YEAR}[ :]{_TIME}",
        "${year}",
    ),  # RFC 2822, Common Log Format
)
_REWRITES = (  # (pattern, replacement), to the syntax of _DATE_FORMATS and _TIME_FORMATS
    (r"^(\d{4})(\d\d)(\d\d)[T_ ](\d\d):?(\d\d):?(\d\d)", "$1-$2-$3 $4:$5:$6"),
    (r"[T_ ](\d\d)-(\d\d)-(\d\d)", " $1:$2:$3"),
    (r"(\d)[T_](\d)", "$1 $2"),
    (r"(:\d\d?:\d\d?)(?:,(\d)|:(\d{3}))", "$1.$2$3"),
    (r"^(\d+:\d\d)[.,](\d+)$", "0:$1.$2"),  # a spreadsheet's mm:ss.0
    (r" (?:UTC|GMT|[A-Z]{1,3}[DES]T)$", ""),
)


def normalize_named_dates(
    text: pl.Series, patterns: tuple[tuple[str, str], ...] = _UNIX_DATE_PATTERNS
) -> pl.Series:
    """Rewrite timestamps such as "Sat Mar  9 23:59:50 2024", anywhere in a string, with a numeric date."""
    sample = _select_sample(text)
    for pattern, year in patterns:
        if 50 * sample.str.contains(pattern).sum() > len(sample):
            text = text.str.replace_all(pattern, year + "-<${month}>-${day} ${time}")
            return text.str.replace_many(
                {f"<{name}>": f"{number:02}" for number, name in enumerate(_MONTHS, 1)}
            )
    return text


def parse_datetimes(text: pl.Series, preceding_text: pl.Series | None = None) -> FloatArray | None:
    """Return the seconds since the first valid cell, NaN for an invalid one, or None if `text` is not time.

    `preceding_text` is the column to the left, which may contain the date of each time of day.
    """
    text = normalize_named_dates(text, _OTHER_DATE_PATTERNS + _UNIX_DATE_PATTERNS)
    for pattern, replacement in _REWRITES:
        if _select_sample(text).str.contains(pattern).any():
            text = text.str.replace(pattern, replacement)
    if (
        preceding_text is not None
        and _has_matching_majority(preceding_text, _DATE_PATTERN + "$")
        and _has_matching_majority(text, r"^\d\d?(:|\.\d\d\.\d\d$)")
    ):
        text = preceding_text + " " + text
    elif _has_matching_majority(text, r"^\d+:\d\d?:\d\d?(\.\d+)?$"):
        return _parse_durations(text)
    elif _has_matching_majority(text, r"^\d\d?:\d\d"):
        text = "2000-01-01 " + text
    elif not _has_matching_majority(text, _DATE_PATTERN):
        return None
    sample = text.gather_every(len(text) // _SAMPLE_LENGTH + 1)
    candidate_formats = [
        datetime_format
        for datetime_format in map("".join, product(_DATE_FORMATS, _TIME_FORMATS))
        if _to_microseconds(sample, datetime_format).null_count() < len(sample) / 2
    ]
    if not candidate_formats:
        return None
    best_format = min(candidate_formats, key=lambda candidate: _compute_format_cost(sample, candidate))
    microseconds = _to_microseconds(text, best_format)
    return np.asarray((microseconds - microseconds.drop_nulls()[0]).to_numpy() / 1e6)


def _parse_durations(text: pl.Series) -> FloatArray | None:
    """Parse H:M:S without a date. The hours of an uptime may exceed 23."""
    fields = text.str.splitn(":", 3).struct.unnest()
    seconds = fields.cast(pl.Float64, strict=False).to_numpy() @ np.array([3600.0, 60.0, 1.0])
    is_valid = np.isfinite(seconds)
    return np.where(is_valid, seconds - seconds[is_valid][0], np.nan).round(6) if is_valid.any() else None


def _compute_format_cost(sample: pl.Series, datetime_format: str) -> tuple[int, float]:
    """Prefer the format that parses the most cells, and then uniform steps, which disambiguates 01/02."""
    times = _to_microseconds(sample, datetime_format).drop_nulls().to_numpy()
    steps = np.abs(np.diff(times))
    return -len(times), steps.max(initial=0) / max(1, np.median(steps) if len(steps) else 1)


def _select_sample(text: pl.Series) -> pl.Series:
    """Return the first strings and a block from the middle. A fixed stride could miss every timestamp."""
    return pl.concat([text.head(_SAMPLE_LENGTH), text.slice(len(text) // 2, _SAMPLE_LENGTH)])


def _has_matching_majority(text: pl.Series, pattern: str) -> bool:
    sample = text.head(100)
    return 2 * sample.str.contains(pattern).sum() > len(sample)


def _to_microseconds(text: pl.Series, datetime_format: str) -> pl.Series:
    return text.str.to_datetime(datetime_format, time_unit="us", strict=False, cache=False).dt.epoch("us")
