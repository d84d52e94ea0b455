"""What a user installs runs outside the checkout. These need the package index."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.world import Repo

ROOT = Path(__file__).parents[1]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installation_runs_the_demo(world, source):
    clone = Repo(world.root / "clone", world.env)
    shutil.copytree(ROOT, clone.path, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", world.root / "dist", clone.path], check=True)
        [target] = world.root.glob("dist/*.whl")
    else:
        clone.git("init")
        clone.commit({})
        target = f"git+file://{clone.path}"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", world.root / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", world.root / "venv/bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", "-c", ROOT / "constraints.txt", target], check=True)
    shutil.rmtree(clone.path)
    assert "Merged into main" in world.vk("demo", program=str(world.root / "venv/bin/vk"), cwd="/").stdout
