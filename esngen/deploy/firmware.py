"""Links a header into the test firmware, and checks that the result fits the board."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from esngen.backends.registry import TARGETS
from esngen.common.errors import InputError
from esngen.deploy.boards import Board
from esngen.deploy.serial.build_id import compute_build_id
from esngen.deploy.serial.runner import compute_payload_size
from esngen.render.environment import render_template
from esngen.render.manifest import Manifest
from esngen.toolchain.build import ProgramBuild
from esngen.toolchain.compilers import find_gnu_tool
from esngen.toolchain.elf import read_elf
from esngen.toolchain.sources import get_resource_path
from esngen.verify.runner import build_harness_arguments, count_weight_bytes, list_harness_functions

_MAX_PAYLOAD_BYTES = 65_000  # the protocol's sizes have 16 bits
_TABLE_FILE_NAME = "harness_table.c"


@dataclass(frozen=True)
class FirmwareImage:
    elf: Path
    image: Path  # HEX or UF2
    flash_bytes: int
    ram_bytes: int  # includes `stack_bytes`
    stack_bytes: int  # a conservative estimate


def get_output_paths(manifest: Manifest, board: Board, directory: Path) -> tuple[Path, Path]:
    """Return the paths of the ELF file and the image. Their names need no quoting in any tool's syntax."""
    stem = f"{manifest.config.name}-{board.name}"
    return directory / f"{stem}.elf", directory / f"{stem}{board.flasher.image_suffix}"


def check_target(header: Path, manifest: Manifest, board: Board) -> None:
    """Raise InputError if the header was exported for another core than the board's."""
    target = manifest.config.target
    if target != board.target and not TARGETS[target].is_generic:
        raise InputError(
            f"{header} was exported for {target}, but the {board.name} has a {board.toolchain.core}; "
            f"export it with --target {board.target}"
        )


def render_harness_table(header: Path, manifest: Manifest, board_name: str) -> str:
    """Return the C source that defines what firmware/app.h declares."""
    return render_template(
        "firmware/harness_table.c.jinja",
        functions=list_harness_functions(manifest),
        build_id=compute_build_id(header, manifest),
        board_name=board_name,
    )


def plan_build(header: Path, manifest: Manifest, board: Board, build_directory: Path) -> ProgramBuild:
    """Return the commands that build the firmware in `build_directory`, without running them."""
    single_copy = ("-include", get_resource_path("firmware", "single_copy.h"))
    harness_arguments = [*build_harness_arguments(header, manifest), *single_copy, "-fstack-usage"]
    flags = [
        *("-std=c99", "-Os", "-g", "-fstack-usage", "-I", get_resource_path("firmware")),
        f"-DPAYLOAD_BYTES={compute_payload_size(list_harness_functions(manifest))}",
        f"-DEEPROM_BYTES={board.eeprom_bytes}",
    ]
    names = ("app.c", "frames.c", f"{board.name}/port.c", *board.runtime.list_sources())
    sources = [
        build_directory / _TABLE_FILE_NAME,
        *(Path(get_resource_path("firmware", name)) for name in names),
    ]
    return ProgramBuild(
        compiler=[find_gnu_tool(board.toolchain, "gcc"), *board.toolchain.flags, "-ffreestanding"],
        objects={build_directory / "batch.o": harness_arguments}
        | {build_directory / f"{source.stem}.o": [*flags, str(source)] for source in sources},
        link_flags=board.runtime.list_link_flags(board.flash, board.ram),
        executable=get_output_paths(manifest, board, build_directory)[0],
    )


def build_firmware(header: Path, manifest: Manifest, board: Board, build_directory: Path) -> FirmwareImage:
    """Build the ELF file and the image in `build_directory`, which also receives intermediate files.

    Raises:
        InputError: The header is for another core, or the firmware does not fit the board.
        HeaderExecutionError: The header does not compile.
    """
    check_target(header, manifest, board)
    payload_bytes = compute_payload_size(list_harness_functions(manifest))
    _require_memory(board, "one serial frame", _MAX_PAYLOAD_BYTES, payload_bytes)
    require_flash = partial(_require_memory, board, "flash", board.flash.size)
    (build_directory / _TABLE_FILE_NAME).write_text(render_harness_table(header, manifest, board.name))
    plan_build(header, manifest, board, build_directory).run_commands(
        count_weight_bytes(manifest), require_flash
    )

    elf, image = get_output_paths(manifest, board, build_directory)
    program, stack_bytes = read_elf(elf), _estimate_stack_bytes(manifest, board, build_directory)
    ram_bytes = program.ram_bytes + stack_bytes
    require_flash(program.flash_bytes)
    _require_memory(board, "RAM", board.ram.size, ram_bytes)
    if board.flasher.boot_checksum:
        board.flasher.boot_checksum.patch_elf(elf)
    image.write_bytes(create_image(elf, board))
    return FirmwareImage(elf, image, program.flash_bytes, ram_bytes, stack_bytes)


def create_image(elf: Path, board: Board) -> bytes:
    """Return the contents of the HEX or UF2 file for `elf`."""
    return board.flasher.create_image(elf, board.toolchain, board.flash.start)


def _estimate_stack_bytes(manifest: Manifest, board: Board, build_directory: Path) -> int:
    """Without recursion, at most one harness function and one frame of each other function are live."""
    harness_symbols = {function.symbol for function in list_harness_functions(manifest)}
    harness_frame_bytes, other_frame_bytes = 0, 0
    for report in build_directory.glob("*.su"):
        for line in report.read_text(errors="replace").splitlines():
            location, frame_bytes, _qualifiers = line.rsplit("\t", 2)
            if location.rpartition(":")[2] in harness_symbols:
                harness_frame_bytes = max(harness_frame_bytes, int(frame_bytes))
            else:
                other_frame_bytes += int(frame_bytes)
    # -fstack-usage omits libgcc, interrupts, and a kernel's saved registers, signals and partial sums.
    model = manifest.model
    signal_count = len(model.network_inputs) + model.units + len(model.outputs)
    margin_bytes = board.runtime.register_bytes * (96 + 4 * signal_count)
    return harness_frame_bytes + other_frame_bytes + margin_bytes


def _require_memory(board: Board, memory: str, available_bytes: int, required_bytes: int) -> None:
    if required_bytes > available_bytes:
        raise InputError(
            f"the model does not fit the {board.name}: with the test firmware it needs {required_bytes:,} "
            f"bytes of {memory} or more, and {available_bytes:,} are available; "
            "train a smaller model, or use a larger board"
        ) from None
