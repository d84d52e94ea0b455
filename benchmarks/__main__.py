"""python -m benchmarks [board] [importing] [starting] [running] [tools] [editors]"""

import os
import platform
import sys
import tempfile
from contextlib import closing

from benchmarks import board, editors, importing, running, starting, tools
from benchmarks.measuring import Floor
from tests.support.world import World

SUITES = {
    "board": board,
    "importing": importing,
    "starting": starting,
    "running": running,
    "tools": tools,
    "editors": editors,
}

print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}\n")
print("| Work | Measured | Result | Target | |\n|---|---|---|---|---|")
for name in sys.argv[1:] or SUITES:
    # /var/tmp is on a real disk, where a durable write costs what it would for a user.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as root, closing(World(root)) as world, closing(Floor()) as floor:
        for row in SUITES[name].rows(world, floor):
            print(row, flush=True)
