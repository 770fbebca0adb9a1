"""Profiles an exported header and a hand-written C baseline of the same model, in the same harness."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import esngen
from esngen.common.arrays import FloatArray
from esngen.measure.resources import open_profiler
from esngen.model.channel import stack_channels
from esngen.quantize.affine import dequantize_values, quantize_values
from esngen.quantize.plan import STANDARD_FORMATS, IntegerPlan
from esngen.quantize.quantizer import build_plan
from esngen.render.config import ExportConfig
from esngen.render.environment import format_c_literal
from esngen.render.header import render_header
from esngen.render.manifest import Manifest

STEP_COUNT = 40
MAX_NRMSE = 0.01  # against the float model; a less accurate implementation aborts the benchmark


@dataclass(frozen=True)
class ImplementationCost:
    step_cycles: float  # mean per call
    learn_cycles: float  # mean per call; 0 without online learning
    flash_bytes: int

    @property
    def total_cycles(self) -> float:
        return self.step_cycles + self.learn_cycles


class Comparison(NamedTuple):
    baseline: ImplementationCost
    generated: ImplementationCost


def create_dense_model(
    unit_count: int = 10, input_count: int = 1, output_count: int = 2, **options: Any
) -> esngen.Model:
    """Return a dense tanh model with a spectral radius of 0.9. `options` go to `Model.from_weights`."""
    rng = np.random.default_rng(0)
    w = rng.uniform(-1, 1, (unit_count, unit_count))
    return esngen.Model.from_weights(
        w=0.9 * w / np.abs(np.linalg.eigvals(w)).max(),
        w_in=rng.uniform(-1, 1, (unit_count, input_count)),
        bias=rng.uniform(-0.5, 0.5, unit_count),
        w_out=rng.uniform(-1, 1, (output_count, input_count + unit_count)),
        out_bias=rng.uniform(-1, 1, output_count),
        **options,
    )


def compare_with_baseline(
    model: esngen.Model, target: str, format_name: str | None = None, **export_options: Any
) -> Comparison:
    """Profile the baseline at -O3 and the exported header at -O2, or both at -Os with optimize="size".

    `format_name` overrides the exporter's choice of fixed-point format.
    """
    baseline_flag, generated_flag = (
        ("-Os", "-Os") if export_options.get("optimize") == "size" else ("-O3", "-O2")
    )
    with tempfile.TemporaryDirectory() as directory:
        if format_name:
            config, header = ExportConfig("net", target, **export_options), Path(directory, "net.h")
            plan = build_plan(model, STANDARD_FORMATS[format_name])
            header.write_text(render_header(model, config, plan))
            manifest = Manifest(model, config, format_name, plan, "")
        else:
            header = esngen.export(model, directory, "net", target, force=True, **export_options)
            manifest = Manifest.from_header(header)
        generated_cost = _profile_header(header, manifest, generated_flag)
        header.write_text(_render_baseline(model, manifest.plan))
        return Comparison(_profile_header(header, manifest, baseline_flag), generated_cost)


def _profile_header(header: Path, manifest: Manifest, optimization_flag: str) -> ImplementationCost:
    model, plan, has_learning = manifest.model, manifest.plan, bool(manifest.config.online)
    function = ("learn" if has_learning else "step") + ("_q" if plan else "")
    flags = [optimization_flag, "-std=gnu99"]  # AVR's __flash is a GNU extension
    profiler = open_profiler(header, manifest, function, flags)
    inputs = np.random.default_rng(1).uniform(-1, 1, (STEP_COUNT, len(model.inputs)))
    expected = model.predict(inputs)
    rows = quantize_values(plan.inputs, inputs).astype(np.int16) if plan else inputs.astype(np.float32)
    outputs, step_cycles, learn_cycles = np.zeros(expected.shape, rows.dtype), [], []
    profiler.call_symbol("metered_init", rows[:1], outputs[:1])
    for row, output in zip(rows[:, None], outputs[:, None], strict=True):
        profiler.call_symbol("metered_step", row, output)
        step_cycles.append(profiler.cycles)
    actual = dequantize_values(plan.outputs, outputs) if plan else outputs
    nrmse = np.max(np.sqrt(np.mean(np.square(actual - expected), axis=0)) / expected.std(axis=0))
    if not nrmse <= MAX_NRMSE:
        raise SystemExit(f"{manifest.config} at {optimization_flag} has an NRMSE of {nrmse:.1%}")
    if has_learning:
        targets = outputs - outputs // 10  # a gain drift of 10 %
        for row, target in zip(rows[:, None], targets[:, None], strict=True):
            profiler.call_symbol("metered_step", row, np.zeros_like(target))
            profiler.call_symbol("metered_update", target, np.zeros_like(target))
            learn_cycles.append(profiler.cycles)
    return ImplementationCost(
        float(np.mean(step_cycles)), float(np.mean(learn_cycles or 0)), profiler.flash_bytes
    )


def _render_baseline(model: esngen.Model, plan: IntegerPlan | None) -> str:
    """Return speed_fixed.h or speed_float.h, preceded by the model's macros and tables."""
    feature_count = len(model.inputs) + model.units
    feedback_count = len(model.outputs) if model.has_unit_feedback else 0
    is_wide = bool(plan and plan.units.widths.accumulator_bits > 32)
    macros = {
        "UNIT_COUNT": model.units,
        "FEEDBACK_COUNT": feedback_count,
        "HAS_LEAK": model.leak.min() < 1,
        "IS_WIDE": is_wide,
        "IS_QUADRATIC": model.activation == "quadratic",
        "HAS_LEARNING": bool(plan and plan.learning),
    }
    text = "#include <stdint.h>\n#ifndef __AVR__\n#define __flash\n#endif\n"
    text += "".join(f"#define {name} {int(value)}\n" for name, value in macros.items())
    full_scale = stack_channels(model.outputs).high if plan else np.ones(len(model.outputs))
    unit_weights = np.hstack([model.w_in, model.w, model.w_fb * full_scale])[
        :, : feature_count + feedback_count
    ]
    weight_type, bias_type, extra_bits = ("int32_t", "int64_t", 12) if is_wide else ("int16_t", "int32_t", 0)
    for name, values, c_type, fraction_bits in (
        ("unit_weights", unit_weights, weight_type, 12 + extra_bits),
        ("unit_biases", model.bias, bias_type, 27 + 2 * extra_bits),
        (
            "output_weights",
            model.w_out[:, :feature_count] / full_scale[:, None],
            weight_type,
            15 + extra_bits,
        ),
        ("output_biases", model.out_bias / full_scale, bias_type, 30 + 2 * extra_bits),
        ("leaks", model.leak.clip(max=0.9999), "int16_t", 15),
        ("tanh_table", 0.99998 * np.tanh(np.linspace(-8, 8, 257)), weight_type, 15 + extra_bits),
    ):
        initializer = _format_initializer(
            np.rint(values * 2.0**fraction_bits).astype(np.int64) if plan else values
        )
        shape = "".join(f"[{length}]" for length in values.shape)
        text += f"static const __flash {c_type if plan else 'float'} {name}{shape} = {initializer};\n"
    return text + Path(__file__).with_name(f"speed_{'fixed' if plan else 'float'}.h").read_text()


def _format_initializer(values: FloatArray) -> str:
    if np.ndim(values) == 0:
        return format_c_literal(values.item())
    return "{" + ", ".join(map(_format_initializer, values)) + "}"
