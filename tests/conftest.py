import pytest
from hypothesis import settings

from tests.support.real import install, loopback_only, model
from tests.support.world import World

__all__ = ["loopback_only", "model"]  # fixtures

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def world(tmp_path):
    yield from _watched(World(tmp_path))


@pytest.fixture
def elsewhere(tmp_path_factory):
    """Another machine."""
    yield from _watched(World(tmp_path_factory.mktemp("elsewhere")))


def _watched(world):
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


@pytest.fixture(params=["claude-code", "codex", "opencode"])
def agent(request, model, world):
    install(world, request.param, model)
    return request.param
