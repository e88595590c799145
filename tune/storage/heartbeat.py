"""Shows other hosts that a driver is alive: `heartbeat.py CLAIM_FILE DRIVER_PID SECONDS`.

It counts up at the start of the claim's file. It is a process of its own, because a thread would stand still
while the driver holds the GIL. It imports nothing of tune's, so that it starts quickly.
"""

import os
import select
import sys

COUNT_WIDTH = 12


def _is_suspended(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b") ")[2].startswith(b"T")
    except OSError:
        return False


def _beat(path: str) -> None:
    # Closing is what sends the write to a file server. A claim that was taken away is not made again.
    with open(path, "r+b", buffering=0) as file:
        count = int(file.read(COUNT_WIDTH)) + 1
        os.pwrite(file.fileno(), b"%*d" % (COUNT_WIDTH, count), 0)


def _main(path: str, driver: int, seconds: float) -> None:
    # The pipe stays open if a fork of the driver holds it, so the parent is watched as well.
    while not select.select([sys.stdin], [], [], seconds)[0] and os.getppid() == driver:
        try:
            if not _is_suspended(driver):
                _beat(path)
        except OSError:
            continue  # The file system may come back before the claim lapses.


if __name__ == "__main__":
    _main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
