import pytest
from hypothesis import settings

from tests.support.world import World

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    yield world
    world.close()
    log = world.state / "private/daemon.log"
    lines = log.read_text().splitlines() if log.exists() else []
    assert [line for line in lines if '"level": "info"' not in line and "requestState rejected" not in line] == [], (
        "the daemon logged a problem"
    )


@pytest.fixture
def mcp(world):
    return world.mcp
