"""A world that belongs to an ordinary user, for tests that are run by root."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.support.world import AGENT, World, unavailable

NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


def _link_or_copy(source, target):
    (os.link if os.stat(source).st_dev == os.stat(os.path.dirname(target)).st_dev else shutil.copy2)(source, target)


def install(directory):
    """A copy of this installation that anyone can run: the original, and its Python, may be in root's home."""
    name = f"python{sysconfig.get_python_version()}"
    for python in (os.path.realpath(sys.executable), f"/usr/bin/{name}"):
        # Through a shell, as setpriv itself still has root's capabilities when it starts a program.
        trial = [*AS_NOBODY, "sh", "-c", f"{shlex.quote(python)} -c 'import venv'"]
        if subprocess.run(trial, cwd="/", env={"PATH": os.defpath}, capture_output=True).returncode == 0:
            break
    else:
        unavailable(f"an ordinary user needs a {name} that it can run")
    directory.chmod(0o755)
    subprocess.run([python, "-m", "venv", "--without-pip", directory], check=True)
    packages = directory / "lib" / name / "site-packages"
    options = {"copy_function": _link_or_copy, "ignore": shutil.ignore_patterns("*.pth"), "dirs_exist_ok": True}
    shutil.copytree(sysconfig.get_path("purelib"), packages, **options)
    for package in Path(__file__).parents[2].glob("*/vk_*"):
        shutil.copytree(package, packages / package.name)
    shutil.copy(AGENT[-1], directory)
    return directory


class OrdinaryWorld(World):
    def __init__(self, root, installation):
        super().__init__(root)
        python = str(installation / "bin/python")
        self.as_user = AS_NOBODY
        self.program = shlex.join([*AS_NOBODY, python, "-P", "-m", "vk_cli"])
        self.agent_command = [python, "-I", str(installation / "acp_agent.py")]
        self.hand_over()

    def hand_over(self):
        subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", self.root], check=True)
