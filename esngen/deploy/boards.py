"""One record for each board. Each also has a directory of the same name in firmware/.

`esngen --help` imports this module, so neither it nor its imports may load a third-party package.
"""

from dataclasses import dataclass

from esngen.backends.registry import TARGETS, Toolchain
from esngen.common.errors import InputError, ToolError
from esngen.deploy.discovery import UsbId
from esngen.deploy.emulators import BoardEmulator, QemuEmulator, Rp2040jsEmulator, SimavrEmulator
from esngen.deploy.flashers import AvrdudeFlasher, Flasher, OpenOcdFlasher, Uf2Flasher
from esngen.deploy.images import BootChecksum, compute_crc32_mpeg2
from esngen.deploy.runtimes import AvrLibcRuntime, BareMetalRuntime, MemoryRegion, Runtime

_KIB = 1024


@dataclass(frozen=True)
class Board:
    """The description of a board.

    Attributes:
        name: The value of --board, and its directory in firmware/. At most 12 characters.
        title: The product's name.
        target: A key of `TARGETS`.
        flash: The flash memory that the boot loader leaves free.
        ram: The RAM.
        runtime: The startup code and linker settings.
        serial_link: Describes to the user how the UART is connected.
        flasher: Writes the firmware to the board.
        emulator: Runs the firmware for --emulate, or None if no emulator supports the board.
        eeprom_bytes: If not 0, port.c must define `port_write_eeprom` and `port_read_eeprom`.
        port_ids: The USB IDs of serial ports that belong to no other kind of board.
        serial_number_prefixes: Narrows `port_ids` to the devices with one of these prefixes.
        aliases: Other values of --board.
    """

    name: str
    title: str
    target: str
    flash: MemoryRegion
    ram: MemoryRegion
    runtime: Runtime
    serial_link: str
    flasher: Flasher
    emulator: BoardEmulator | None = None
    eeprom_bytes: int = 0
    port_ids: tuple[UsbId, ...] = ()
    serial_number_prefixes: tuple[str, ...] = ("",)
    aliases: tuple[str, ...] = ()

    @property
    def toolchain(self) -> Toolchain:
        return TARGETS[self.target].toolchain

    def require_emulator(self) -> BoardEmulator:
        """Return `emulator`, or raise ToolError if the board has none."""
        if self.emulator is None:
            raise ToolError(
                f"the {self.name} has no emulator; 'esngen verify --on emulator' runs a header on its core"
            )
        return self.emulator


_DAPLINK_ID = (0x0D28, 0x0204)
_ST_LINK_PRODUCTS = (0x374A, 0x374B, 0x374E, 0x374F, 0x3752, 0x3753, 0x3754, 0x3755, 0x3757)

_RECORDS = (
    Board(
        name="uno",
        title="Arduino Uno or Nano",
        target="avr",
        flash=MemoryRegion(0, 30 * _KIB),  # a Nano's boot loader occupies the last 2 KiB
        ram=MemoryRegion(0x100, 2 * _KIB),
        runtime=AvrLibcRuntime(),
        serial_link="USB (D0, D1)",
        flasher=AvrdudeFlasher(
            # Clones also use the 328PB, a superset of the 328P, and the 328, which has the same registers.
            parts=(("atmega328p", 0x1E950F), ("atmega328pb", 0x1E9516), ("atmega328", 0x1E9514)),
            hint="check the port; an old Nano's boot loader needs --upload-baud 57600",
        ),
        emulator=SimavrEmulator(
            # The boot loader of older Nanos. Debian's build of the Uno's Optiboot overflows its section.
            boot_loader="bootloaders/atmega/ATmegaBOOT_168_atmega328.hex",
            boot_loader_baud=57_600,
        ),
        eeprom_bytes=_KIB,
        port_ids=((0x2341, 0x0043), (0x2341, 0x0001), (0x2341, 0x0243), (0x2341, 0x006A), (0x2A03, 0x0043)),
        aliases=("nano",),
    ),
    Board(
        name="pico",
        title="Raspberry Pi Pico",
        target="cortex-m0",
        flash=MemoryRegion(0x1000_0000, 2048 * _KIB),
        ram=MemoryRegion(0x2000_0000, 256 * _KIB),
        runtime=BareMetalRuntime(("pico/boot2.S", "cortex_m.c")),
        serial_link="adapter on GP0 (TX), GP1 (RX)",
        flasher=Uf2Flasher(
            family_id=0xE48B_FF56,
            drive_name="RPI-RP2",
            device_name="Pico",
            hint="connect the Pico while holding BOOTSEL",
            boot_checksum=BootChecksum(byte_count=252, compute_checksum=compute_crc32_mpeg2),
        ),
        emulator=Rp2040jsEmulator(),
    ),
    Board(
        name="microbit",
        title="BBC micro:bit v1",
        target="cortex-m0",
        flash=MemoryRegion(0, 256 * _KIB),
        ram=MemoryRegion(0x2000_0000, 16 * _KIB),
        runtime=BareMetalRuntime(("cortex_m.c",)),
        serial_link="USB (P0.24, P0.25)",
        flasher=OpenOcdFlasher(
            scripts=("interface/cmsis-dap.cfg", "target/nrf51.cfg"),
            probe_ids=(_DAPLINK_ID,),
            has_lowercase_serial_number=True,
        ),
        emulator=QemuEmulator("qemu-system-arm", "qemu-system-arm", ("-M", "microbit")),
        port_ids=(_DAPLINK_ID,),
        serial_number_prefixes=("9900", "9901"),  # the v2 has the same USB ID and another chip
    ),
    Board(
        name="stm32f4",
        title="STM32F405 or STM32F407",
        target="cortex-m4",
        flash=MemoryRegion(0x0800_0000, 512 * _KIB),
        ram=MemoryRegion(0x2000_0000, 128 * _KIB),
        runtime=BareMetalRuntime(("cortex_m.c",)),
        serial_link="adapter on PA2 (TX), PA3 (RX)",
        flasher=OpenOcdFlasher(
            scripts=("interface/stlink.cfg", "target/stm32f4x.cfg"),
            probe_ids=tuple((0x0483, product) for product in _ST_LINK_PRODUCTS),
        ),
        emulator=QemuEmulator(
            "qemu-system-arm", "qemu-system-arm", ("-M", "netduinoplus2", "-serial", "null")
        ),
    ),
    Board(
        name="hifive1",
        title="SiFive HiFive1 Rev B",
        target="rv32",
        flash=MemoryRegion(0x2001_0000, (4096 - 64) * _KIB),
        ram=MemoryRegion(0x8000_0000, 16 * _KIB),
        runtime=BareMetalRuntime(("hifive1/reset.S",)),
        serial_link="USB, the first port (GPIO 17, 16)",
        flasher=OpenOcdFlasher(
            scripts=("board/sifive-hifive1-revb.cfg",),
            probe_ids=((0x1366, 0x1051), (0x1366, 0x1061)),  # not `port_ids`: other boards have this J-Link
        ),
        emulator=QemuEmulator(
            "qemu-system-riscv32", "qemu-system-misc", ("-M", "sifive_e,revb=true", "-bios", "none")
        ),
    ),
)
BOARDS = {board.name: board for board in _RECORDS}


def find_board(name: str) -> Board:
    """Return the board with this name or alias, or raise InputError."""
    for board in BOARDS.values():
        if name in (board.name, *board.aliases):
            return board
    raise InputError(f"the board must be one of {', '.join(BOARDS)}, not {name!r}")
