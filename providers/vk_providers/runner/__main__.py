import json
import os
import shutil
import sys

import anyio
from anyio.abc import SocketListener

from vk_providers.adapters import adapter_for
from vk_providers.adapters.base import Adapter
from vk_providers.background import detach, send_output_to
from vk_providers.bridging import PORT_VARIABLE
from vk_providers.home import Home, write_private
from vk_providers.reaping import adopt_orphans, bury_orphans
from vk_providers.runner.attempt import Attempt
from vk_providers.runner.forwarding import forward
from vk_providers.runner.host import RunHost
from vk_providers.runner.link import Link
from vk_schemas.runner import Launch
from vk_schemas.values import compact

_ORPHAN_SECONDS = 60


async def serve(home: Home, launch: Launch, adapter: type[Adapter], listening: int) -> None:
    files = home.run(launch["attemptId"])
    link = Link(home, launch["attemptId"], launch["held"])
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(link.serve, await SocketListener.from_socket(listening))
        # A daemon attaches only to an attempt that it has recorded, so no agent ever runs off the record.
        with anyio.move_on_after(_ORPHAN_SECONDS):
            await link.attached.wait()
        if link.attached.is_set():
            tasks.start_soon(bury_orphans)
            if launch["sandbox"] and not launch["sandbox"]["unixSockets"]:
                port = str(await tasks.start(forward, home.work(launch["taskId"]).bridge_socket))
                launch["relay"]["env"][PORT_VARIABLE] = launch["agentEnv"][PORT_VARIABLE] = port
            outcome = await Attempt(adapter, launch, RunHost(home, launch, link), link).run()
            write_private(files.outcome, compact(outcome).encode(errors="replace"))
        else:
            shutil.rmtree(files.directory, ignore_errors=True)
        os._exit(0)  # the socket closes with the process, which tells the daemon that nothing more will come


def main() -> None:
    launch: Launch = json.load(sys.stdin.buffer)
    home = Home(launch["home"])
    adapter = adapter_for(launch["provider"])
    detach()
    send_output_to(home.run(launch["attemptId"]).log)
    adopt_orphans(True)
    anyio.run(serve, home, launch, adapter, int(sys.argv[1]))


if __name__ == "__main__":
    main()
