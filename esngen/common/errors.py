"""Exception classes. The command line prints each as one line and exits with status 2."""


class EsngenError(Exception):
    """Base class. The message names the file, row or option, the cause, and the remedy."""


class InputError(EsngenError, ValueError):
    """A log, a model file, an array or an option is invalid."""


class ExportError(EsngenError):
    """No header in the requested precision is within tolerance of the model."""


class ToolError(EsngenError):
    """An external program is missing or failed."""


class RangeAnalysisError(EsngenError):
    """An intermediate value of an integer plan can overflow its type."""


class HeaderExecutionError(EsngenError):
    """A header failed to compile, or failed while running."""
