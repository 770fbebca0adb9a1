"""Measures a header's flash, RAM, stack, instructions and cycles on an emulator of its core."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from esngen.backends.registry import TARGETS
from esngen.common.errors import HeaderExecutionError, InputError
from esngen.common.file_io import PathLike
from esngen.measure.cycle_models import CYCLE_MODELS
from esngen.measure.profiler import ProfilingRunner
from esngen.model.channel import stack_channels
from esngen.model.stages import has_stages
from esngen.quantize.affine import quantize_targets, quantize_values
from esngen.render.manifest import Manifest
from esngen.toolchain.compilers import find_cross_compiler
from esngen.verify.emulated_runner import EmulatedRunner, RunnerFactory
from esngen.verify.runner import SampleArray, list_harness_functions
from esngen.verify.simavr_runner import SimavrRunner
from esngen.verify.test_vectors import generate_drifting_plant, generate_stress_inputs

# By `Toolchain.emulator`.
PROFILERS: dict[str, RunnerFactory] = {"simavr": SimavrRunner, "unicorn": ProfilingRunner}

_PROFILED_FUNCTIONS = ("step_q", "step", "learn_q", "learn", "correct_state_q", "correct_state")
# For each of the two test cases. An expensive function gets fewer rows.
_MIN_ROW_COUNT, _MAX_ROW_COUNT, _INSTRUCTION_BUDGET = 4, 100, 500_000
_MIN_PERIOD_COUNT = 2  # with decimation


@dataclass(frozen=True)
class MeanAndMax:
    mean: float  # on nominal inputs, over whole decimation periods
    maximum: int  # the maximum observed on nominal and stress inputs


@dataclass(frozen=True)
class FunctionProfile:
    """The cost of one call. Sizes are in bytes.

    `flash` and `ram` are those of a program that calls only `init`, this function and the step that it needs.
    """

    flash_bytes: int
    ram_bytes: int
    stack_bytes: int
    instructions: MeanAndMax
    cycles: MeanAndMax


@dataclass(frozen=True)
class ResourceReport:
    """The cost of each of a header's step, learning and correction functions.

    Attributes:
        core: The name of the emulated core.
        compiler: The compiler's name and optimization flag.
        cycles_estimated: False if the emulator counted the cycles.
        cycles_basis: How the cycles were obtained; completes "Cycles are ...".
        functions: The profiles by function name, starting with the fastest step.
    """

    core: str
    compiler: str
    cycles_estimated: bool
    cycles_basis: str
    functions: dict[str, FunctionProfile]

    def compute_sample_rate(self, function: str, clock_mhz: float) -> float:
        """Return the rate in Hz at the maximum observed cycles. Other functions include their step."""
        names = {function, _get_step_name(function)}
        return 1e6 * clock_mhz / sum(self.functions[name].cycles.maximum for name in names)


def measure_resources(header: PathLike, optimization_level: str | None = None) -> ResourceReport:
    """Measure an exported header as it is on disk.

    Args:
        header: The path of the header. Its manifest must be in the same directory.
        optimization_level: The suffix of the compiler's -O flag; by default "s" or "2", as exported.

    Raises:
        InputError: The header does not compile, crashes or does not fit the chip.
        ToolError: The core's compiler or emulator is missing.
    """
    manifest = Manifest.from_header(Path(header))
    toolchain = TARGETS[manifest.config.target].toolchain
    flag = f"-O{optimization_level or get_default_optimization_level(manifest)}"
    compiler = find_cross_compiler(toolchain)
    supported = {function.name for function in list_harness_functions(manifest)}
    names = [name for name in _PROFILED_FUNCTIONS if name in supported]
    try:
        functions = {name: measure_function(Path(header), manifest, name, [flag]) for name in names}
    except HeaderExecutionError as error:
        raise InputError(f"{header}: {error}") from None
    cycle_model = CYCLE_MODELS[toolchain.cycle_model] if toolchain.cycle_model else None
    basis = cycle_model.description if cycle_model else f"counted by {toolchain.emulator}"
    return ResourceReport(toolchain.core, f"{compiler.name} {flag}", bool(cycle_model), basis, functions)


def get_default_optimization_level(manifest: Manifest) -> str:
    return "s" if manifest.config.optimize == "size" else "2"


def open_profiler(header: Path, manifest: Manifest, function: str, flags: Sequence[str]) -> EmulatedRunner:
    """Compile host_sim/metered.c around `function`: "step", "learn", "correct_state" or their "_q" form."""
    prefix, step_name = manifest.config.name, _get_step_name(function)
    flags = [
        *flags,
        "-ffp-contract=fast",  # GCC's default, which verification turns off
        f"-DSIGNAL={'int16_t' if function.endswith('_q') else 'float'}",
        f"-DMETERED_STEP={prefix}_{step_name}",
    ]
    if function != step_name:
        flags.append(f"-DMETERED_UPDATE={prefix}_{function}")
    create_profiler = PROFILERS[TARGETS[manifest.config.target].toolchain.emulator]
    return create_profiler(header, manifest, flags, "metered.c")


def measure_function(
    header: Path, manifest: Manifest, function: str, flags: Sequence[str]
) -> FunctionProfile:
    """Profile `function`, as for `open_profiler`, compiled with the extra `flags`."""
    profiler = open_profiler(header, manifest, function, flags)
    factor = manifest.model.front_end.decimation_factor

    def profile_row(inputs: SampleArray, targets: SampleArray) -> tuple[int, int, int]:
        profiler.call_symbol("metered_step", inputs[None], np.zeros_like(targets[None]))
        if function != _get_step_name(function):
            profiler.call_symbol("metered_update", targets[None], np.zeros_like(targets[None]))
        return profiler.instructions, profiler.cycles, profiler.stack_bytes

    def profile_case(inputs: SampleArray, targets: SampleArray) -> list[tuple[int, int, int]]:
        profiler.call_symbol("metered_init", inputs[:1], np.zeros_like(targets[:1]))
        first_profile = profile_row(inputs[0], targets[0])
        row_count = 1 + factor * (max(_MIN_ROW_COUNT, _INSTRUCTION_BUDGET // profiler.instructions) - 1)
        return [first_profile, *map(profile_row, inputs[1:row_count], targets[1:row_count])]

    cases = _generate_cases(manifest, is_quantized=function.endswith("_q"))
    nominal_profiles, stress_profiles = (profile_case(inputs, targets) for inputs, targets in cases)
    steady_profiles = nominal_profiles[has_stages(manifest.model) :]  # the first call is then a special case
    mean_instructions, mean_cycles, _ = np.mean(steady_profiles, axis=0).round(1).tolist()
    max_instructions, max_cycles, max_stack = np.max(nominal_profiles + stress_profiles, axis=0).tolist()
    instructions, cycles = (
        MeanAndMax(mean_instructions, max_instructions),
        MeanAndMax(mean_cycles, max_cycles),
    )
    return FunctionProfile(profiler.flash_bytes, profiler.ram_bytes, max_stack, instructions, cycles)


def _get_step_name(function: str) -> str:
    return "step_q" if function.endswith("_q") else "step"


def _generate_cases(manifest: Manifest, *, is_quantized: bool) -> list[tuple[SampleArray, SampleArray]]:
    """Return the (inputs, targets) of the nominal case and of the stress case."""
    model, plan, rng = manifest.model, manifest.plan, np.random.default_rng(5)
    factor = model.front_end.decimation_factor
    sample_count = max(1 + _MIN_PERIOD_COUNT, min(_MAX_ROW_COUNT, 8 * _MAX_ROW_COUNT // factor))
    nominal_inputs, nominal_targets = generate_drifting_plant(model, _MAX_ROW_COUNT)
    nominal_targets = np.where(
        np.isnan(nominal_targets), np.nanmedian(nominal_targets, axis=0), nominal_targets
    )
    noise_scale = 0.1 * np.median(np.abs(np.diff(nominal_targets, axis=0)), axis=0)
    nominal_targets += noise_scale * rng.standard_normal(nominal_targets.shape)
    stress_inputs = rng.permutation(np.vstack(list(generate_stress_inputs(model).values())))
    outputs = stack_channels(model.outputs)
    stress_targets = rng.uniform(outputs.low, outputs.high, nominal_targets.shape)

    cases: list[tuple[SampleArray, SampleArray]] = []
    for inputs, targets in ((nominal_inputs, nominal_targets), (stress_inputs, stress_targets)):
        # Each sample fills a decimation period, since the mean of different ones is less extreme.
        sample_indices = np.repeat(np.arange(sample_count), factor)[factor - 1 :]
        inputs, targets = inputs[sample_indices], targets[sample_indices]
        if plan and is_quantized:
            q_inputs, q_targets = (
                quantize_values(plan.inputs, inputs),
                quantize_targets(plan.outputs, targets),
            )
            cases.append((q_inputs.astype(np.int16), q_targets.astype(np.int16)))
        else:
            cases.append((inputs.astype(np.float32), targets.astype(np.float32)))
    return cases
