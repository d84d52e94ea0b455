"""The MCP server. It only translates: every tool is an operation from the registry."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from mcp import MCPError, types
from mcp.server import Server
from mcp.server.context import ServerRequestContext
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from vk_control_plane.operations.arguments import flat_schema
from vk_control_plane.operations.context import Call, Form, FormAnswer, Plane
from vk_control_plane.operations.identity import Caller
from vk_control_plane.operations.registry import OPERATIONS, NeedsInput, Operation, invoke
from vk_schemas import Refusal, __version__
from vk_schemas.text import clip, one_line
from vk_schemas.values import compact

DEFAULT_TOOLSETS = ("core", "board", "tools")
INSTRUCTIONS = """\
Veritas runs coding agents (Claude Code, Codex, any ACP agent) in git worktrees of their own. To hand work to one:
1. create_task with a full description and, if there are tests, `verify` commands.
2. start_agent. list_agents says which are ready.
3. get_run with waitSeconds=50, until it is complete, failed or interrupted.
4. While it is waiting, call review_approval for each pending approval. Only the person can decide one.
5. Show the person the summary, verification and get_task_diff. When they agree, merge_task.
To revise the work, use continue_task. Without that tool, update_task's description and start_agent again."""

_FORM_SECONDS = 7 * 24 * 3600  # an approval may wait all weekend
_HINTS = {
    "read": types.ToolAnnotations(read_only_hint=True),
    "ask": types.ToolAnnotations(read_only_hint=False, destructive_hint=False, idempotent_hint=True),
    "relay": types.ToolAnnotations(read_only_hint=False, idempotent_hint=True, open_world_hint=True),
    "idempotent": types.ToolAnnotations(read_only_hint=False, idempotent_hint=True),
    "write": types.ToolAnnotations(read_only_hint=False, destructive_hint=False),
    "remove": types.ToolAnnotations(read_only_hint=False, destructive_hint=True),
}


@dataclass(frozen=True)
class Peer:
    """One client. Handlers find it in `ctx.request`."""

    caller: Caller
    tools: Mapping[str, Operation]

    @classmethod
    def offering(cls, caller: Caller, toolsets: Collection[str]) -> "Peer":
        permitted = [operation for operation in OPERATIONS.values() if operation.role <= caller.role]
        known = {"all", *DEFAULT_TOOLSETS, *(operation.toolset for operation in permitted)}
        if unknown := set(toolsets) - known:
            raise Refusal(f"Unknown toolset `{one_line(min(unknown))}`. Choose from {', '.join(sorted(known))}.")
        chosen = known if "all" in toolsets else toolsets or DEFAULT_TOOLSETS
        return cls(caller, {operation.name: operation for operation in permitted if operation.toolset in chosen})


Context = ServerRequestContext[Plane, Peer]


class _AskAndRetry(NeedsInput):
    def __init__(self, form: Form) -> None:
        self.form = form


def build_server(secret: str) -> Server[Plane]:
    """`secret` seals the state that a client carries between a question and its answer, across restarts too."""
    server: Server[Plane] = Server(
        "veritas", version=__version__, instructions=INSTRUCTIONS, on_list_tools=_list_tools, on_call_tool=_call_tool
    )
    security = RequestStateSecurity(keys=[secret], ttl=_FORM_SECONDS)
    server.middleware[:] = [RequestStateBoundary(security, default_audience="veritas")]  # and no tracing
    return server


@cache
def _tool(operation: Operation) -> types.Tool:
    return types.Tool(
        name=operation.name,
        description=operation.description,
        input_schema=flat_schema(operation.arguments),
        annotations=_HINTS[operation.effect],
    )


async def _list_tools(ctx: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
    assert ctx.request
    return types.ListToolsResult(tools=[_tool(operation) for operation in ctx.request.tools.values()])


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
        return _texts(f"Error: {refusal}", is_error=True)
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
