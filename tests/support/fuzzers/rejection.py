"""The fuzzers' definition of a cleanly rejected input."""

import warnings

from esngen.common.errors import EsngenError, HeaderExecutionError, RangeAnalysisError
from esngen.model.saturation import SaturationWarning


def try_call(function, *arguments, **options):
    """Return the call's result, or None if it rejects its input. An unexpected warning is raised."""
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", SaturationWarning)
        try:
            return function(*arguments, **options)
        except (HeaderExecutionError, RangeAnalysisError):  # internal errors, which the callee must handle
            raise
        except EsngenError:
            return None
