"""Finds the serial ports and drives of connected boards."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from esngen.common.errors import InputError, ToolError

# pyserial and psutil are imported on demand, because `esngen --help` imports the board records.
if TYPE_CHECKING:
    from serial.tools.list_ports_common import ListPortInfo

    from esngen.deploy.boards import Board

UsbId = tuple[int, int]  # vendor, product

_FAT_FILE_SYSTEMS = ("vfat", "msdos", "fat", "fat16")


def list_usb_ports() -> list["ListPortInfo"]:
    from serial.tools.list_ports import comports

    return sorted(port for port in comports() if port.vid is not None)


def list_fat_drives() -> list[Path]:
    """Return the mount point of each FAT file system."""
    import psutil

    partitions = psutil.disk_partitions()
    return [
        Path(partition.mountpoint)
        for partition in partitions
        if partition.fstype.lower() in _FAT_FILE_SYSTEMS
    ]


def find_usb_devices(usb_ids: tuple[UsbId, ...]) -> list["ListPortInfo"]:
    """Return the first serial port of each USB device that has one of `usb_ids`."""
    devices: dict[str, ListPortInfo] = {}
    for port in list_usb_ports():
        if (port.vid, port.pid) in usb_ids:
            devices.setdefault(port.serial_number or port.device, port)
    return list(devices.values())


def find_serial_number(port: str, usb_ids: tuple[UsbId, ...]) -> str | None:
    """Return the serial number of the USB device that owns `port`, if it has one of `usb_ids`."""
    for candidate in list_usb_ports():
        is_same_port = os.path.realpath(candidate.device) == os.path.realpath(port)
        if is_same_port and (candidate.vid, candidate.pid) in usb_ids:
            return candidate.serial_number
    return None


def list_board_ports(board: "Board") -> list[str]:
    """Return the ports that identify themselves as `board`. A generic adapter could be wired to anything."""
    return [
        port.device
        for port in find_usb_devices(board.port_ids)
        if (port.serial_number or "").startswith(board.serial_number_prefixes)
    ]


def find_port(board: "Board") -> str:
    """Return the board's port. Raises ToolError if there is none, and InputError if there are several."""
    matches = list_board_ports(board)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(
            f"several {board.name} boards are connected ({', '.join(matches)}); select one with --port"
        )
    usb_ports = ", ".join(port.device for port in list_usb_ports()) or "none"
    reason = f"no {board.name} was found" if board.port_ids else f"no port was given for the {board.name}"
    raise ToolError(
        f"{reason}; connect its serial link ({board.serial_link}) and name it with --port "
        f"(USB ports now: {usb_ports}), or use --emulate"
    )


def check_port(board: "Board", port: str) -> None:
    """Reject a port of another board that has the same USB ID, before the flasher overwrites that board."""
    serial_number = find_serial_number(port, board.port_ids)
    if serial_number and not serial_number.startswith(board.serial_number_prefixes):
        raise InputError(
            f"{port} is not a {board.title}: its serial number begins with {serial_number[:4]}, "
            f"not {' or '.join(board.serial_number_prefixes)}"
        )
