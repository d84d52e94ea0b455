"""The `kanban://` resources. Like tools, they are only operations from the registry."""

import re
from collections.abc import Awaitable, Callable, Collection
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourcesListChanged, ResourceUpdated
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from vk_control_plane.operations.context import Call
from vk_control_plane.operations.registry import invoke
from vk_mcp_server.peer import Context, Peer
from vk_schemas import Refusal, limits
from vk_schemas.text import clip, one_line
from vk_schemas.values import Json, compact

_JSON = "application/json"
_ALL, _ACTIVE, _TASK = "kanban://tasks", "kanban://tasks/active", "kanban://task/"
_LIST = re.compile(rf"({_ALL}|{_ACTIVE})(?:\?cursor=(\d+))?")
_LISTED = 200
_NOT_FOUND = -32002  # before 2026-07-28, which makes it an invalid parameter
_MEMBERSHIP = {"task.created", "task.imported", "task.moved"}
_BOARDS = [
    types.Resource(uri=_ALL, name="All tasks", mime_type=_JSON),
    types.Resource(uri=_ACTIVE, name="Active tasks", description="Those in progress or blocked", mime_type=_JSON),
]
_TEMPLATES = {
    f"{_TASK}{{id}}": "A task",
    f"{_ALL}{{?cursor}}": "A page of all tasks",
    f"{_ACTIVE}{{?cursor}}": "A page of the active tasks",
}

Event = ResourceUpdated | ResourcesListChanged


def _peer(ctx: Context) -> Peer:
    assert ctx.request
    return ctx.request


async def _ask(ctx: Context, operation: str, code: int = types.INVALID_PARAMS, /, **arguments: object) -> Any:
    try:
        return (await invoke(Call(ctx.lifespan_context, _peer(ctx).caller), operation, arguments)).data
    except Refusal as refusal:
        raise MCPError(code, str(refusal)) from None


def _missing(ctx: Context) -> int:
    return types.INVALID_PARAMS if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS else _NOT_FOUND


def _unknown(ctx: Context, uri: str) -> MCPError:
    problem = f"Unknown resource: {one_line(clip(uri, 200))}. There are {_ALL}, {_ACTIVE} and {_TASK}ID."
    return MCPError(_missing(ctx), problem, {"uri": uri})


async def list_resources(ctx: Context, params: types.PaginatedRequestParams | None) -> types.ListResourcesResult:
    cursor = params.cursor if params else None
    page = await _ask(ctx, "find_tasks", limit=_LISTED, cursor=cursor)
    tasks = [
        types.Resource(
            uri=_TASK + task["id"],
            name=task["title"],
            description=f"{task['type']} task - {task['status']} - {task.get('project', 'no project')}",
            mime_type=_JSON,
        )
        for task in page["tasks"]
    ]
    more: Json = {"next_cursor": page["nextCursor"]} if page["nextCursor"] else {}
    return types.ListResourcesResult(resources=tasks if cursor else _BOARDS + tasks, **more)


async def list_templates(ctx: Context, params: object) -> types.ListResourceTemplatesResult:
    templates = [
        types.ResourceTemplate(uri_template=uri, name=name, mime_type=_JSON) for uri, name in _TEMPLATES.items()
    ]
    return types.ListResourceTemplatesResult(resource_templates=templates)


async def read(ctx: Context, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
    uri, more = params.uri, []
    if uri.startswith(_TASK):
        data = await _ask(ctx, "get_task", _missing(ctx), id=uri.removeprefix(_TASK))
    elif listing := _LIST.fullmatch(uri):
        wanted = {"whole": True, "active": listing[1] == _ACTIVE, "limit": limits.PAGE_ROWS, "cursor": listing[2]}
        page = await _ask(ctx, "find_tasks", **wanted)
        data = page["tasks"]
        if page["nextCursor"]:
            following = f"There are more tasks. The next page is {listing[1]}?cursor={page['nextCursor']}"
            more = [types.TextResourceContents(uri=uri, mime_type="text/plain", text=following)]
    else:
        raise _unknown(ctx, uri)
    return types.ReadResourceResult(
        contents=[types.TextResourceContents(uri=uri, mime_type=_JSON, text=compact(data)), *more]
    )


def _touched(uri: str, changes: list[Json]) -> bool:
    if uri.startswith(_TASK):
        return any(change["id"].endswith(uri.removeprefix(_TASK)) for change in changes)
    if uri.startswith(_ACTIVE):
        return any(c["status"] in ("in-progress", "blocked") or "task.moved" in c["events"] for c in changes)
    return bool(changes) and uri.startswith(_ALL)


async def _follow(ctx: Context, cursor: str, uris: Collection[str], tell: Callable[[Event], Awaitable[None]]) -> None:
    while True:
        feed = await _ask(ctx, "get_changes", cursor=cursor, waitSeconds=limits.WAIT_SECONDS)
        cursor, changes = feed["cursor"], feed["changes"]
        for uri in [uri for uri in uris if _touched(uri, changes)]:
            await tell(ResourceUpdated(uri=uri))
        if any(_MEMBERSHIP.intersection(change["events"]) for change in changes):
            await tell(ResourcesListChanged())


async def subscribe(ctx: Context, params: types.SubscribeRequestParams) -> types.EmptyResult:
    peer, uri = _peer(ctx), params.uri
    if not (uri.startswith(_TASK) or _LIST.fullmatch(uri)):
        raise _unknown(ctx, uri)

    async def tell(event: Event) -> None:
        if isinstance(event, ResourceUpdated):
            await ctx.session.send_resource_updated(event.uri)

    cursor = (await _ask(ctx, "get_changes"))["cursor"]
    if peer.subscribed is None:
        peer.subscribed = set()
        peer.start_soon(_follow, ctx, cursor, peer.subscribed, tell)
    peer.subscribed.add(uri)
    if peer.resumed:
        await tell(ResourceUpdated(uri=uri))
    return types.EmptyResult()


async def unsubscribe(ctx: Context, params: types.UnsubscribeRequestParams) -> types.EmptyResult:
    (_peer(ctx).subscribed or set()).discard(params.uri)
    return types.EmptyResult()


async def listen(ctx: Context, params: types.SubscriptionsListenRequestParams) -> types.SubscriptionsListenResult:
    """How a client subscribes from 2026-07-28 on. It lasts until the client cancels it."""
    bus, wanted = InMemorySubscriptionBus(), params.notifications
    uris = set(wanted.resource_subscriptions or ())
    if not (uris or wanted.resources_list_changed):
        return await ListenHandler(bus)(ctx, params)
    cursor = (await _ask(ctx, "get_changes"))["cursor"]

    async def follow() -> None:
        """It starts when the handler first waits, which is after the handler has joined the bus."""
        missed: list[Event] = [*(ResourceUpdated(uri=uri) for uri in uris), ResourcesListChanged()]
        for event in missed if _peer(ctx).resumed else []:
            await bus.publish(event)
        await _follow(ctx, cursor, uris, bus.publish)

    async with anyio.create_task_group() as following:
        following.start_soon(follow)
        result = await ListenHandler(bus)(ctx, params)
        following.cancel_scope.cancel()
    return result
