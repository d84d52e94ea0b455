"""vk tool-servers."""

import os
from pathlib import Path
from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.layout import table
from vk_cli.options import anchored, default_command, json_object, pairs
from vk_cli.output import AsJson, TaskId, plural, print_json, show
from vk_cli.tool_reports import decisions, described, report, troubles
from vk_schemas import Refusal
from vk_schemas.text import clip, one_line
from vk_schemas.values import Json, present, random_id

app = typer.Typer()

ServerId = Annotated[str, typer.Argument(metavar="ID")]
File = Annotated[Path, typer.Argument(metavar="FILE", help="A tool-server-definition/v1, as JSON.")]
KeepSession = Annotated[bool, typer.Option("--keep-session", help="For the run, although it holds a credential.")]
Many = list[str] | None


@default_command(app, "Define the MCP servers that agents may use through Veritas.")
def list_(as_json: AsJson = False) -> None:
    """List tool servers, and the state of each."""
    found = call("list_tool_servers")
    rows = [(s["id"], s["transport"]["kind"], s["state"]["status"], s["state"]["tools"]) for s in found]
    notes = [f"\n{note}" for server in found for note in troubles(server["id"], server["state"])]
    listed = "\n".join([table(rows, "ID", "TRANSPORT", "STATUS", "TOOLS"), *notes])
    show(found, listed if rows else "No tool servers. Use `vk tool-servers add`, or `import`.", as_json)


@app.command()
def add(
    server_id: ServerId,
    command: Annotated[Many, typer.Argument(metavar="[-- COMMAND...]", help="{worktree} names the run's.")] = None,
    url: Annotated[str | None, typer.Option(help="Of a Streamable HTTP server.")] = None,
    allow: Annotated[Many, typer.Option(metavar="GLOB", help="Tools that need no approval.")] = None,
    approve: Annotated[Many, typer.Option(metavar="GLOB", help="Tools that need approval.")] = None,
    deny: Annotated[Many, typer.Option(metavar="GLOB", help="Tools that are neither listed nor callable.")] = None,
    only: Annotated[Many, typer.Option(metavar="GLOB", help="Deny every tool but these.")] = None,
    credential: Annotated[Many, typer.Option(metavar="VAR=NAME", help="With --url, VAR is a header.")] = None,
    env: Annotated[Many, typer.Option(metavar="VAR[=TEXT]", help="Pass a variable on, or set one.")] = None,
    header: Annotated[Many, typer.Option(metavar="NAME=TEXT", help="A header that is no secret.")] = None,
    optional: Annotated[bool, typer.Option("--optional", help="Start runs even if it is down.")] = False,
    keep_session: KeepSession = False,
    discover_with_credentials: Annotated[
        bool, typer.Option("--discover-with-credentials", help="For a server that will not start without them.")
    ] = False,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="For a call. Default: 300.")] = None,
    startup_timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Default: 30.")] = None,
    as_json: AsJson = False,
) -> None:
    """Define a tool server, replacing any of the same id. Shows each tool's decision, and accepts those tools."""
    if bool(url) == bool(command) or (env if url else header):
        raise Refusal("Give either --url, with any --header, or the server's command after `--`, with any --env.")
    slots = {name: f"{{credential:{value}}}" for name, value in pairs(credential, "--credential").items()}
    transport: Json = {"credentialReferences": list(pairs(credential, "--credential").values())}
    if url:
        headers = pairs(header, "--header") | slots
        transport |= {"kind": "http", "url": url, "headers": [{"name": k, "value": v} for k, v in headers.items()]}
    else:
        program, *args = anchored(command, directories=True)
        transport |= {"kind": "stdio", "command": program, "args": args}
        transport["environment"] = pairs([item for item in env or [] if "=" in item], "--env") | slots
        transport["environmentKeys"] = [item for item in env or [] if "=" not in item]
    definition = present(
        id=server_id,
        transport=transport,
        requirement="optional" if optional else "required",
        allowedTools=allow,
        approvalRequiredTools=approve,
        deniedTools=deny,
        onlyTools=only or [],
        keepSession=keep_session,
        discoverWithCredentials=discover_with_credentials,
        toolTimeoutMs=_milliseconds(timeout),
        startupTimeoutMs=_milliseconds(startup_timeout),
    )
    report(call("save_tool_server", definition=definition), as_json)


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else int(min(10**9, max(0, seconds * 1000)))


@app.command("import")
def import_(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Such as .mcp.json or ~/.codex/config.toml.")],
    names: Annotated[Many, typer.Argument(metavar="[NAME...]", help="Default: all of its servers.")] = None,
    keep_session: KeepSession = False,
    as_json: AsJson = False,
) -> None:
    """Define tool servers from an MCP client's configuration. Its secrets stay in the file, and become credentials."""
    done = call("import_tool_servers", path=os.path.expanduser(file), only=names, keepSession=keep_session)
    lines = []
    for saved in done["imported"]:
        server, found = saved["definition"], saved.get("discovery")
        lines += [described(server), found.get("error") or decisions(found) if found else "It is disabled."]
        lines.append("")
    lines += [f"Skipped {entry['name']}. {entry['reason']}" for entry in done["skipped"]]
    failed = [saved["definition"]["id"] for saved in done["imported"] if "error" in saved.get("discovery", {})]
    lines.append(f"Imported {plural(len(done['imported']), 'tool server')}.")
    lines += [f"These did not start: {', '.join(failed)}."] if failed else []
    show(done, "\n".join(lines), as_json)
    if not done["imported"]:
        raise Refusal("Nothing was imported. " + " ".join(entry["reason"] for entry in done["skipped"][:3]))


@app.command()
def login(server_id: ServerId, as_json: AsJson = False) -> None:
    """Log in to an HTTP server with OAuth, in your browser. The login is refreshed as needed."""
    from vk_cli.login import log_in

    report(log_in(server_id), as_json)


@app.command()
def get(server_id: ServerId, as_json: AsJson = False) -> None:
    """Print a definition, as JSON that `update` takes."""
    print_json(call("get_tool_server", serverId=server_id))


def _read(file: Path) -> Json:
    from vk_providers.files import read_document

    return read_document(file)


@app.command()
def create(file: File, as_json: AsJson = False) -> None:
    """Define a new tool server from a file, and accept its tools."""
    report(call("save_tool_server", definition=_read(file), mode="create"), as_json)


@app.command()
def update(server_id: ServerId, file: File, as_json: AsJson = False) -> None:
    """Replace a definition from a file. New or changed tools still have to be accepted."""
    if (definition := {"id": server_id, **_read(file)})["id"] != server_id:
        raise Refusal(f"{file} defines another server than {server_id}. Correct its `id`.")
    report(call("save_tool_server", definition=definition, mode="update"), as_json)


@app.command()
def discover(
    server_id: ServerId,
    force: Annotated[bool, typer.Option("--force", help="Ask the server again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a server's tools and their decisions, and describe those that are new or have changed."""
    found = call("discover_tool_server", serverId=server_id, force=force)
    unaccepted = [f"\n{one_line(t['name'])}: {t.get('description', '')}" for t in found["tools"] if not t["accepted"]]
    if as_json or "error" not in found:
        show(found, "\n".join([decisions(found), *unaccepted]), as_json)
    if "error" in found:
        raise Refusal(found["error"])


@app.command()
def accept(server_id: ServerId, as_json: AsJson = False) -> None:
    """Accept a server's tools as `discover` shows them."""
    if "error" in (found := call("discover_tool_server", serverId=server_id)):
        raise Refusal(found["error"])
    accepted = call("accept_tool_server", serverId=server_id, digest=found["digest"])
    show(accepted, f"{decisions(accepted)}\n\nAccepted, for runs that start from now on.", as_json)


@app.command()
def enable(server_id: ServerId, as_json: AsJson = False) -> None:
    """Let runs use it again."""
    show(call("set_tool_server", serverId=server_id, enabled=True), f"Enabled {server_id}.", as_json)


@app.command()
def disable(server_id: ServerId, as_json: AsJson = False) -> None:
    """Take it from every run, those in progress too."""
    show(call("set_tool_server", serverId=server_id, enabled=False), f"Disabled {server_id}.", as_json)


@app.command()
def version(server_id: ServerId, version: str, as_json: AsJson = False) -> None:
    """Refuse the server unless it reports this version."""
    show(call("set_tool_server", serverId=server_id, version=version), f"{server_id} must be {version}.", as_json)


@app.command("remove", hidden=True)
@app.command()
def delete(server_id: ServerId, as_json: AsJson = False) -> None:
    """Delete a definition."""
    show(call("delete_tool_server", serverId=server_id), f"Deleted {server_id}.", as_json)


@app.command()
def catalog(
    task_id: TaskId,
    attempt: Annotated[str | None, typer.Argument(metavar="[ATTEMPT]", help="Default: the latest.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the tools that a run was given."""
    found = call("get_run_tool_catalog", taskId=task_id, attemptId=attempt or call("get_run", id=task_id)["attemptId"])
    rows = [(t["qualifiedName"], t["decision"], t["reason"]) for entry in found["entries"] for t in entry["tools"]]
    degraded = [f"\nDegraded: {entry['error']}" for entry in found["entries"] if "error" in entry]
    show(found, "\n".join([table(rows, "TOOL", "DECISION", "WHY") if rows else "No tools.", *degraded]), as_json)


@app.command("call")
def call_(
    task_id: TaskId,
    attempt: str,
    server_id: Annotated[str, typer.Argument(metavar="SERVER")],
    tool: str,
    arguments: Annotated[str, typer.Option(metavar="JSON")] = "{}",
    operation_id: Annotated[str | None, typer.Option(help="Repeating it returns the first result.")] = None,
    approval_id: Annotated[str | None, typer.Option(help="The approval that you expect it to use.")] = None,
    wait: Annotated[float, typer.Option(metavar="SECONDS", help="For a person's approval.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Call a tool of a run in progress, under that run's policy."""
    what = {"serverId": server_id, "tool": tool, "arguments": json_object(arguments, "--arguments")}
    how = {"operationId": operation_id or random_id(20), "approvalId": approval_id, "waitSeconds": wait}
    result = call("call_run_tool", taskId=task_id, attemptId=attempt, **what, **how)
    blocks = result["content"] if isinstance(result["content"], list) else []
    text = "\n".join(str(block.get("text", f"[{block.get('type')}]")) for block in blocks if isinstance(block, dict))
    if as_json or not result["isError"]:
        show(result, text, as_json)
    if result["isError"]:
        raise Refusal(clip(text, 2000))
