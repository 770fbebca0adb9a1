"""Copies an image to a boot loader's drive. Runs as a subprocess, so that a hung drive can time out."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def copy_image(image: Path, destination: Path) -> None:
    """Without the fsync, the data could stay in the host's cache until after the handshake times out."""
    contents, file = image.read_bytes(), destination.open("wb")
    file.write(contents)
    file.flush()
    with suppress(OSError), file:  # the boot loader disconnects the drive once it has the last block
        os.fsync(file)


if __name__ == "__main__":
    copy_image(*map(Path, sys.argv[1:]))
