"""The MCP server. It only translates: every tool is an operation from the registry."""

from functools import lru_cache, partial
from typing import Any

from mcp import MCPError, types
from mcp.server import Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from vk_control_plane.board.lists import TYPES
from vk_control_plane.board.reading import BUILT_IN_TYPES
from vk_control_plane.operations.arguments import flat_schema
from vk_control_plane.operations.context import Call, Form, FormAnswer, Plane
from vk_control_plane.operations.registry import NeedsInput, Operation, invoke
from vk_mcp_server import resources
from vk_mcp_server.peer import Context
from vk_schemas import Refusal, __version__
from vk_schemas.text import clip, one_line
from vk_schemas.values import compact

INSTRUCTIONS = """\
Veritas runs coding agents (Claude Code, Codex, any ACP agent) in git worktrees of their own. To hand work to one:
1. create_task with a full description and, if there are tests, `verify` commands.
2. start_agent. list_agents says which are ready.
3. get_run with waitSeconds=50, until it is complete, failed or interrupted.
4. While it is waiting, call review_approval for each pending approval. Only the person can decide one.
5. Show the person the summary, verification and get_task_diff. When they agree, merge_task.
To revise the work, use continue_task. Without that tool, update_task's description and start_agent again."""

_FORM_SECONDS = 7 * 24 * 3600  # an approval may wait all weekend
# Veritas Kanban sends these with no `Error: ` before them, from the tools that take a task's `id`.
_UNPREFIXED = ("Task not found: ", "Can only start agents on code tasks", "No active agent attempt is available")
_HINTS = {
    "read": types.ToolAnnotations(read_only_hint=True),
    "ask": types.ToolAnnotations(read_only_hint=False, destructive_hint=False, idempotent_hint=True),
    "relay": types.ToolAnnotations(read_only_hint=False, idempotent_hint=True, open_world_hint=True),
    "idempotent": types.ToolAnnotations(read_only_hint=False, idempotent_hint=True),
    "write": types.ToolAnnotations(read_only_hint=False, destructive_hint=False),
    "remove": types.ToolAnnotations(read_only_hint=False, destructive_hint=True),
}


class _AskAndRetry(NeedsInput):
    def __init__(self, form: Form) -> None:
        self.form = form


def build_server(secret: str) -> Server[Plane]:
    """`secret` seals the state that a client carries between a question and its answer, across restarts too."""
    server: Server[Plane] = Server(
        "veritas",
        version=__version__,
        instructions=INSTRUCTIONS,
        on_list_tools=_list_tools,
        on_call_tool=_call_tool,
        on_list_resources=resources.list_resources,
        on_list_resource_templates=resources.list_templates,
        on_read_resource=resources.read,
        on_subscribe_resource=resources.subscribe,
        on_unsubscribe_resource=resources.unsubscribe,
        on_subscriptions_listen=resources.listen,
    )
    security = RequestStateSecurity(keys=[secret], ttl=_FORM_SECONDS)
    server.middleware[:] = [RequestStateBoundary(security, default_audience="veritas")]  # and no tracing
    return server


@lru_cache(256)
def _tool(operation: Operation, task_types: tuple[str, ...]) -> types.Tool:
    schema = flat_schema(operation.arguments)
    for argument in schema["properties"].values():
        if argument.get("enum") == BUILT_IN_TYPES:
            argument["enum"] = list(task_types)
    return types.Tool(
        name=operation.name,
        description=operation.description,
        input_schema=schema,
        annotations=_HINTS[operation.effect],
    )


async def _list_tools(ctx: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
    assert ctx.request
    task_types = tuple(item["id"] for item in await ctx.lifespan_context.store.read(TYPES.every))
    return types.ListToolsResult(tools=[_tool(operation, task_types) for operation in ctx.request.tools.values()])


async def _call_tool(
    ctx: Context, params: types.CallToolRequestParams
) -> types.CallToolResult | types.InputRequiredResult:
    assert ctx.request
    if params.name not in ctx.request.tools:
        return _texts(f"Unknown tool: {one_line(clip(params.name, 100))}", is_error=True)
    call = Call(ctx.lifespan_context, ctx.request.caller, partial(_ask_person, ctx, params))
    try:
        reply = await invoke(call, params.name, params.arguments or {})
    except Refusal as refusal:
        bare = str(refusal).startswith(_UNPREFIXED) and "id" in (params.arguments or {})
        return _texts(str(refusal) if bare else f"Error: {refusal}", is_error=True)
    except _AskAndRetry as asking:
        form = types.ElicitRequestFormParams(message=asking.form.message, requested_schema=asking.form.schema)
        requests: dict[str, Any] = {"review": types.ElicitRequest(params=form)}
        return types.InputRequiredResult(input_requests=requests, request_state=asking.form.key)
    return _texts(reply.text or compact(reply.data), *reply.notes, is_error=reply.failed)


def _texts(*texts: str, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text) for text in texts], is_error=is_error)


async def _ask_person(ctx: Context, params: types.CallToolRequestParams, form: Form) -> FormAnswer:
    unasked = FormAnswer("cancel", {})
    offered = (ctx.session.client_capabilities or types.ClientCapabilities()).elicitation
    if offered is None or (offered.url is not None and offered.form is None):
        return unasked
    answer: object
    if ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
        try:
            answer = await ctx.session.elicit_form(form.message, form.schema, related_request_id=ctx.request_id)
        except (MCPError, ValueError):
            return unasked
    # A client can send answers that nobody asked for. Only one that comes with our sealed state counts.
    elif params.request_state != form.key or (answer := (params.input_responses or {}).get("review")) is None:
        raise _AskAndRetry(form)
    return FormAnswer(answer.action, answer.content or {}) if isinstance(answer, types.ElicitResult) else unasked
