import fcntl
import gc
import os
import signal
import sys

from vk_providers.background import detach
from vk_providers.home import Home
from vk_schemas import Refusal

_HANDOVER_SECONDS = 120


def _still_held(*_: object) -> None:
    raise Refusal("another daemon holds its lock but does not answer. End that process, then try again.")


def main() -> None:
    home = Home(sys.argv[1])
    detach()
    with home.daemon_lock.open("w") as lock:
        signal.signal(signal.SIGALRM, _still_held)
        signal.alarm(_HANDOVER_SECONDS)
        fcntl.flock(lock, fcntl.LOCK_EX)  # the daemon before this one may still be draining
        signal.alarm(0)

        gc.disable()  # importing makes no garbage, and looking for some takes a fifth of the start
        from vk_cli.daemon.server import run

        gc.freeze()
        gc.enable()
        run(home)
        os._exit(0)  # so that the lock is free only when the process has gone


if __name__ == "__main__":
    try:
        main()
    except (Refusal, OSError) as error:
        sys.exit(str(error))
