"""The timestamps that serial monitors and logging frameworks write at the start of each line."""

from typing import NamedTuple

import polars as pl

_CLOCK = r"(?:\d+[-/.]\d+[-/.]\d+[ T])?\d+:\d\d:\d\d"
_LEVEL = r"(?:[\w.]+ - )?\[?(?:DEBUG|INFO|WARN(?:ING)?|ERROR)\]?(?: -|:)? +"


class LinePrefix(NamedTuple):
    """A kind of prefix.

    Attributes:
        pattern: Matches the whole prefix, including a log level, but not a tag such as "main:".
        timestamp_template: The replacement that builds the timestamp from the groups of `pattern`.
        unit: The unit of a numeric timestamp, or empty.
    """

    pattern: str
    timestamp_template: str = "${1}"
    unit: str = ""

    def split_lines(self, lines: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return the timestamp of each line, null if it has none, and the rest of the line."""
        prefixes = lines.str.extract(self.pattern, 0)
        messages = lines.str.slice(prefixes.str.len_chars().fill_null(0))
        return prefixes.str.replace(self.pattern, self.timestamp_template), messages


_LINE_PREFIXES = (  # in tie-breaking order
    LinePrefix(rf"^\[({_CLOCK}\.\d{{3}}),(\d{{3}})\] +(?:<\w+> +)?", "${1}${2}"),  # Zephyr
    LinePrefix(rf"^\[?({_CLOCK}),(\d{{3}})\]?[ -]+{_LEVEL}", "${1}.${2}"),  # Python's logging
    LinePrefix(r"^[EWIDV] \((\d+)\) +", unit="ms"),  # ESP-IDF
    LinePrefix(rf"^[EWIDV] \(({_CLOCK}\.\d+)\) +"),  # ESP-IDF with system time
    LinePrefix(r"^\[ *(\d+)(?: ?ms\]|\]\[[EWIDV]\]\[[^\]]*\]) +", unit="ms"),  # Arduino core for ESP32
    LinePrefix(r"^\[ *(\d+\.\d+)\] +(?:<\w+> +)?", unit="s"),  # Linux kernel
    LinePrefix(r"^\[ *(\d+)\] +(?:<\w+> +)?"),  # ticks
    # Arduino's serial monitor, PlatformIO, Tera Term, minicom and ESPHome
    LinePrefix(rf"^\[?({_CLOCK}(?:\.\d+)?Z?)\]?(?:\[[^\]]*\])*(?: ->| >| -|:)? +(?:{_LEVEL})?"),
)


def detect_line_prefix(sample: pl.Series) -> LinePrefix | None:
    """Return the most frequent prefix, if more than a quarter of the lines have it."""
    counts = {prefix: int(sample.str.contains(prefix.pattern).sum()) for prefix in _LINE_PREFIXES}
    prefix = max(counts, key=counts.__getitem__)
    return prefix if 4 * counts[prefix] > len(sample) else None
