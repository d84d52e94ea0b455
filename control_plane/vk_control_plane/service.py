"""Puts the control plane together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from sqlalchemy import select

import vk_control_plane.approvals.operations
import vk_control_plane.board.shelving
import vk_control_plane.board.writing
import vk_control_plane.credentials.operations
import vk_control_plane.delivery.cleanup
import vk_control_plane.delivery.diff
import vk_control_plane.delivery.merge
import vk_control_plane.delivery.sync
import vk_control_plane.doctor
import vk_control_plane.planning.attachments
import vk_control_plane.planning.automation
import vk_control_plane.planning.finding
import vk_control_plane.planning.labels
import vk_control_plane.planning.progress
import vk_control_plane.planning.queue
import vk_control_plane.planning.templates
import vk_control_plane.planning.timing
import vk_control_plane.profiles.guards
import vk_control_plane.profiles.inspection
import vk_control_plane.profiles.operations
import vk_control_plane.reports.feeds
import vk_control_plane.reports.summaries
import vk_control_plane.runs.callbacks
import vk_control_plane.runs.lifecycle
import vk_control_plane.runs.previews
import vk_control_plane.runs.reading
import vk_control_plane.runs.tooling
import vk_control_plane.runs.verifying
import vk_control_plane.search.operations
import vk_control_plane.settings
import vk_control_plane.team.chat
import vk_control_plane.team.comments
import vk_control_plane.team.inbox
import vk_control_plane.team.memory
import vk_control_plane.team.workday
import vk_control_plane.tools.importing
import vk_control_plane.transfer.exporting  # noqa: F401 - importing these modules registers their operations
from vk_control_plane.operations.context import Bridge, Plane
from vk_control_plane.runs.supervisor import supervise
from vk_control_plane.search import index
from vk_control_plane.store.database import Store
from vk_control_plane.store.tables import attempts
from vk_providers.home import Home

_DRAIN_SECONDS = 30


@asynccontextmanager
async def open_plane(home: Home, bridge: Bridge) -> AsyncIterator[Plane]:
    """Takes up the runs in progress. On the way out it lets go of them, and they carry on."""
    async with Store.open(home.database) as store, anyio.create_task_group() as background:
        plane = Plane(home, store, background, bridge)
        for attempt in await store.read(lambda tx: tx.all(select(attempts.c.id).where(attempts.c.ended.is_(None)))):
            background.start_soon(supervise, plane, attempt.id, True)
        background.start_soon(index.keep_up, plane)
        yield plane
        async with anyio.create_task_group() as draining:
            draining.cancel_scope.deadline = anyio.current_time() + _DRAIN_SECONDS
            for gateway in plane.gateways.values():
                draining.start_soon(gateway.drain)
        background.cancel_scope.cancel()
