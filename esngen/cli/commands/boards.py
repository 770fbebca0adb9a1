"""`esngen boards`."""

from esngen.cli.arguments import BoardsArguments
from esngen.cli.output import print_json, print_line, print_table
from esngen.cli.serializers import serialize_board_status
from esngen.deploy.boards import BOARDS
from esngen.deploy.discovery import list_usb_ports
from esngen.deploy.tool_status import get_tool_status
from esngen.pipeline.table import Table


def run_command(arguments: BoardsArguments) -> None:
    statuses = [get_tool_status(board) for board in BOARDS.values()]
    ports = {port.device: port.description for port in list_usb_ports()}
    if arguments.as_json:
        print_json({"boards": [serialize_board_status(status) for status in statuses], "usb_ports": ports})
        return
    rows, missing_tool_messages = [], []
    for status in statuses:
        readiness = ["missing" if messages else "ready" for messages in status.missing_tools.values()]
        rows.append([status.board, status.title, status.target, status.serial_link, *readiness])
        missing_tool_messages += [
            message for messages in status.missing_tools.values() for message in messages
        ]
    print_table(Table(["--board", "board", "--target", "serial link", *statuses[0].missing_tools], rows))
    for message in dict.fromkeys(missing_tool_messages):
        print_line(f"Missing: {message}")
    port_list = ", ".join(f"{device} ({description})" for device, description in ports.items())
    print_line(f"USB serial ports: {port_list or 'none'}.")
