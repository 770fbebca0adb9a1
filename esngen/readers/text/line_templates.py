"""Inference of the recurring forms of labeled lines, such as "Temp: 21.5 C, Hum: 40 %", from a sample."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from esngen.common.arrays import BoolArray, IntArray
from esngen.readers.number_patterns import HEXADECIMAL_PATTERN
from esngen.readers.table import normalize_name
from esngen.readers.text.header_detection import UNIT_PATTERN

_DATE = r"\d+[-/.]\d+[-/.]\d+"
_TIME = r"(?:\d+:\d\d?:\d\d?(?:\.\d+)?|[0-2]\d:[0-5]\d\b)(?:Z|[-+]\d\d:?\d\d)?"
_DATETIME = rf"(?:(?:{_DATE}[ T])?{_TIME}|{_DATE})"
_VALUE_CHARACTER = r"""[^\s,;|:=()\[\]{}"']"""
_NUMBER_START = rf"(?:[-+\u2212]?(?:\.?\d|(?i:nan|inf|ovf)\b)|{HEXADECIMAL_PATTERN})"
_WORD = r"[^\W\d][\w.-]*+"
_TOKEN_PATTERN = re.compile(
    rf"(?<![\w/^.])(?:(?P<datetime>{_DATETIME})|(?P<number>{_NUMBER_START}{_VALUE_CHARACTER}*))"
    rf"|(?<=[:=]) *(?!(?i:nan|inf|ovf)\b)(?P<word>{_WORD})(?=(?P<is_last> *(?:[,;|\t]|$))| +\w+ *[:=])"
)
_SPACED_UNIT_PATTERN = re.compile(rf" (deg(?:rees)? [CF]\b|(?![-\d]){_VALUE_CHARACTER}++)(?! *[:=])")
_KEY_VALUE_ROW_PATTERN = re.compile(r"[^\W\d][^,;|\t:=]*[,;\t] *[^,;|\t:=]+")  # "Temp,21.5"
_MAX_LINE_LENGTH = 10_000
_MIN_LINE_COUNT, _MAX_RATE_RATIO = 3, 50  # a form that is rarer, or slower than the fastest, is a message


@dataclass(frozen=True)
class Field:
    """One value of a line.

    Attributes:
        label: The text before the value, as in "imu: accel x = "; empty if the value has no label.
        is_datetime: Whether the value is a date or a time of day.
        unit: A unit that follows the value after a space, or empty.
    """

    label: str
    is_datetime: bool
    unit: str = field(compare=False)

    @property
    def has_assignment(self) -> bool:
        return ":" in self.label or "=" in self.label

    def split_label(self) -> tuple[str, str]:
        """Return the context and the name: "imu" and "accel x" in the example."""
        parts = [normalize_name(part.strip(" \t\"'{#")) for part in re.split("[:=]", self.label)]
        *context, name = [part for part in parts if re.search(r"\w", part)] or [""]
        return " ".join(context), name.rstrip("([,; ")


Template = tuple[Field, ...]


@dataclass(frozen=True)
class TemplateMatches:
    """The lines of one template: their ascending indices, and the text of each field."""

    template: Template
    indices: IntArray
    cells: list[pl.Series]

    def select_lines(self, mask: BoolArray, template: Template) -> Self:
        """Return the lines in `mask` as matches of `template`, which describes their last fields."""
        return type(self)(
            template, self.indices[mask], [cells.filter(mask) for cells in self.cells[-len(template) :]]
        )


def infer_templates(messages: list[str]) -> list[Template]:
    """Return the recurring labeled forms among consecutive `messages`, or none if they are a plain table."""
    counts: Counter[Template] = Counter()
    plain_counts: Counter[int] = Counter()
    for template, message in _parse_messages(messages):
        if _is_labeled(template, message):
            counts[template] += 1
        else:
            plain_counts[len(template)] += 1
    labeled_count = max(
        (count for template, count in counts.items() if any(f.label for f in template)), default=0
    )
    top_count = max(counts.values(), default=0)
    if 2 * labeled_count <= top_count or 2 * max(plain_counts.values(), default=0) >= labeled_count:
        return []
    min_count = max(min(_MIN_LINE_COUNT, top_count), top_count / _MAX_RATE_RATIO)
    return [template for template, count in counts.items() if count >= min_count]


def build_line_pattern(template: Template) -> str:
    """Return a pattern with one group per field. It includes the unit, so that a wrong one is noticed."""
    pattern = ""
    for index, item in enumerate(template):
        if item.label:
            pattern += r"(?:.*?\W)??" if index else r"^(?:.*?[,;|\t])??\W*?"
            pattern += "".join(pl.escape_regex(word) + r"\s*" for word in item.label.split()) + '"?'
        else:
            pattern += r"\D*?[^\w.+-]" if index else r"^\W*?"
        # Among other labeled values, any word is a value. Alone, it makes the line a message.
        is_free_text = item.has_assignment and len(template) > 1
        start = "" if is_free_text else rf"(?:{_NUMBER_START}|[A-F][0-9A-F]*\b)"
        unit = f"(?: {pl.escape_regex(item.unit)}| {_VALUE_CHARACTER}+)?" if item.unit else ""
        pattern += f"({_DATETIME})" if item.is_datetime else f"({start}{_VALUE_CHARACTER}*{unit})"
    return pattern if any(item.label for item in template) else pattern + r"\W*$"


def name_fields(templates: list[Template]) -> list[list[str]]:
    """Name each field after its label. Equal names denote one signal, so distinct signals are qualified."""
    labels = [_propagate_labels(template) for template in templates]
    names = []
    for line_labels in labels:
        first_name, line_names = line_labels[0][1], {name for _, name in line_labels}
        qualified_names = []
        for context, name in line_labels:
            rivals = [(other, key) for other in labels for key, other_name in other if other_name == name]
            if any(key != context for _, key in rivals):
                name = f"{context} {name}"
            elif name != first_name and any(
                other[0][1] != first_name and other_names - line_names and line_names - other_names
                for other, _ in rivals
                if (other_names := {other_name for _, other_name in other})
            ):  # "Acceleration X: 1, Y: 2" and "Rotation X: 3, Y: 4"
                name = f"{first_name.rsplit(' ', 1)[0]} {name}"
            qualified_names.append(name.strip())
        names.append(
            [
                f"{name}_{qualified_names[: index + 1].count(name)}"
                if qualified_names.count(name) > 1
                else name
                for index, name in enumerate(qualified_names)
            ]
        )
    return names


def _propagate_labels(template: Template) -> list[tuple[str, str]]:
    """Return the context and name of each field. Both extend to the following fields that have none."""
    context, name, labels = "", "", []
    for item in template:
        own_context, own_name = item.split_label()
        context, name = own_context or context, own_name or name
        labels.append((context, "time" if item.is_datetime and not own_name else name))
    return labels


def _parse_messages(messages: list[str]) -> Iterator[tuple[Template, str]]:
    """Parse the messages with values. The 2 of "Sensor 2: 5" is part of the label if it is cyclic."""
    groups: dict[Template, list[str]] = defaultdict(list)
    for message in messages:
        if template := _parse_message(message[:_MAX_LINE_LENGTH], has_indexed_labels=False):
            groups[template].append(message[:_MAX_LINE_LENGTH])
    for template, group in groups.items():
        indexed = [_parse_message(message, has_indexed_labels=True) for message in group]
        period = len(set(indexed))
        repeat_count = sum(first == second for first, second in zip(indexed, indexed[period:], strict=False))
        is_cyclic = period == 1 or repeat_count >= max(period, 0.6 * (len(group) - period))
        yield from zip(indexed if is_cyclic and all(indexed) else [template] * len(group), group, strict=True)


def _parse_message(message: str, has_indexed_labels: bool) -> Template:
    fields: list[Field] = []
    position, has_number = 0, False
    for token in _TOKEN_PATTERN.finditer(message):
        group = "datetime" if token["datetime"] else "number" if token["number"] else "word"
        label, rest = message[position : token.start(group)], message[token.end() :]
        if token.start(group) < position or (group == "word" and not fields and token["is_last"] is None):
            continue
        if has_indexed_labels and group == "number" and re.fullmatch(r"[^:=]*[^\W\d][^:=,;|\t]*", label):
            is_before_first_assignment = not fields and re.match(r"[^\d,;|\t]*[:=]", rest)
            if is_before_first_assignment or re.match(r"[\])]? *[:=]", rest):
                continue
        # The label starts at the first word after the last separator. A tab may also follow its colon.
        if fields or not _KEY_VALUE_ROW_PATTERN.fullmatch(message):
            label = re.sub(r"^(?:.*[,;|]|.*[^\s:=]\s*\t)?\W*", "", label, count=1)
        unit_match = _SPACED_UNIT_PATTERN.match(rest)
        unit = unit_match[1].rstrip(".!") if unit_match and group == "number" else ""
        if not UNIT_PATTERN.fullmatch(unit) or (
            unit.isalpha() and re.match(r" +[-+.]?\d", rest[len(unit) + 1 :])
        ):
            unit = ""
        position = token.end() + (len(unit) + 1 if unit else 0)
        has_number |= group != "word" or bool(re.fullmatch("[0-9A-F]{2,}", token[group]))
        fields.append(Field(" ".join(label.split()), group == "datetime", unit))
    return tuple(fields) if has_number else ()


def _is_labeled(template: Template, message: str) -> bool:
    """Without ":" or "=", every value needs a label, since "3 walk 1.5" is a row with a text cell."""
    if any(item.has_assignment for item in template) or (
        template[0].label and re.search(r"\d[:=] ", message)
    ):
        return True
    if len(template) == 1 and not template[0].label:
        return not re.search(r"[,;|\t]", message.strip())
    return all(item.label or item.is_datetime for item in template) and any(
        item.label and not item.is_datetime for item in template
    )
