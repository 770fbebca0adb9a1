"""Header export and comparison for the tests."""

from esngen.common.errors import RangeAnalysisError
from esngen.quantize.plan import FORMATS
from esngen.quantize.quantizer import build_plan
from esngen.render.config import ExportConfig
from esngen.render.header import build_parameters_for_export, compute_code_digest, render_header
from esngen.render.manifest import Manifest, get_manifest_path
from esngen.verify.inference_checks import Verifier


def export_in_format(model, directory, target="generic", format_name="narrow", name="net", **options):
    """Write a header and its manifest, whatever the quantization error, and return (path, manifest).

    `format_name` is a fixed-point format, or None for float. If that format fails the range analysis,
    the next one in FORMATS that passes is used. `options` go to `ExportConfig`.
    """
    config = ExportConfig(name, target, "float" if format_name is None else "fixed", **options)
    format_name, plan = (
        (None, None) if format_name is None else _build_first_safe_plan(model, config, format_name)
    )
    text, header = render_header(model, config, plan), directory / f"{name}.h"
    manifest = Manifest(model, config, format_name, plan, compute_code_digest(text))
    header.write_text(text)
    get_manifest_path(header).write_text(manifest.to_json())
    return header, manifest


def _build_first_safe_plan(model, config, first_format_name):
    format_names = list(FORMATS)
    for format_name in format_names[format_names.index(first_format_name) :]:
        try:
            return format_name, build_plan(
                model, FORMATS[format_name], build_parameters_for_export(model, config)
            )
        except RangeAnalysisError:
            continue
    raise AssertionError(f"no format from {first_format_name!r} on passes the range analysis")


def assert_bit_exact(runner, manifest, updates=2000):
    """Assert that the compiled header is bit-exact with the reference implementation, in float too."""
    results = Verifier(manifest, [], updates).run_checks(runner)
    reference_results = [result for result in results if result.reference_name.startswith("Python")]
    assert len(reference_results) >= 4
    assert [result.failure or result for result in reference_results if result.difference != 0] == []
