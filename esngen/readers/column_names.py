"""Patterns of the column names that structure a table. Each is matched by `is_name_of`."""

import re

TIME = (
    r"(.* )?(\w*time|timestamps?|date|millis|micros|epoch|elapsed|zeit|fecha)( .*)?|tout|index|seconds?"
    r"|(t|ts)( (s|ms|us|ns))?|ms|last (changed|updated)( ts)?|(created|recorded|measured|received)( at)?"
)
VALUE = r"(.* )?(values?|val|readings?)|v|state|data|payload|measurement|result|wert|messwert|valor|valeur"
UNIT = r"units?( of measurement)?|uom"
# Identifies a signal.
SIGNAL = (
    r"(sensor|signal|channel|tag|variable|metric|entity|field|parameter|measurement|series|quantity|feed"
    r"|statistic|point)( ?(name|id|key|type))?|topic|var|param|ch|pid"
)
# Identifies a signal or its source, but may also identify a recording.
SOURCE = r"name|key|id|item|(device|node|host|source|station|location|room|probe)( ?(name|id))?"
# Identifies a signal by an integer. A numeric "signal" or "field" is a measurement.
NUMERIC_KEY = r"(\w+ )?id|sensor|channel|ch|node|device|probe|tag"
# Never identifies a signal.
ANNOTATION = (
    r"(sequence|label|class|run|trial|recording|session|experiment|subject|activity|gesture|cycle|episode"
    r"|segment|split|target)s?( ?(name|id))?"
)
# Describes a sample, and is not part of a signal's identity.
STATUS = rf"{UNIT}|quality|status|state|mode|flags?|comment|event|error"
# Is not a measurement.
BOOKKEEPING = rf"{UNIT}|quality|status|flags?|(state )?id|index|table|unnamed 0"


def is_name_of(pattern: str, name: str) -> bool:
    """Match all the words of `name`, ignoring case, punctuation and a unit in brackets."""
    return bool(re.fullmatch(pattern, to_words_without_unit(name)))


def to_words(name: str) -> str:
    """Convert a name to lowercase words: "elapsedTime_ms" becomes "elapsed time ms"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def to_words_without_unit(name: str) -> str:
    return to_words(re.sub(r"[(\[].*", "", name))
