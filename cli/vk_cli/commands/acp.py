"""vk acp."""

from typing import Annotated

import typer

from vk_cli import acp_relay
from vk_cli.output import AsJson, print_json, show
from vk_cli.session import connect
from vk_providers.home import Home
from vk_schemas import Refusal
from vk_schemas.editors import METHODS, PROTOCOL_VERSION

app = typer.Typer(no_args_is_help=True, help="Be an editor's agent, over the Agent Client Protocol.")


@app.command()
def serve(
    stdio: Annotated[bool, typer.Option("--stdio", help="The only transport.")] = True,
    task: Annotated[str | None, typer.Option(metavar="ID", help="Show the editor this task alone.")] = None,
    agent: Annotated[
        str | None, typer.Option("--agent", "--profile", metavar="NAME", help="Default: the first that is ready.")
    ] = None,
) -> None:
    """Serve ACP on standard input and output. `vk setup zed` prints an editor's configuration."""
    acp_relay.relay(task, agent)


@app.command()
def status(as_json: AsJson = False) -> None:
    """Check that an editor could connect."""
    about = {"schemaVersion": "veritas-acp-server-status/v1", "protocolVersion": PROTOCOL_VERSION, "transport": "stdio"}
    about |= {"methods": METHODS, "durableRuns": True, "providerNeutral": True}
    try:
        hello: dict[str, object] = {"service": "acp", "task": None, "agent": None, "sessions": []}
        connect(Home.from_environment(), "operator", hello)[0].close()
    except Refusal as why:
        if as_json:
            print_json({**about, "ready": False, "error": str(why)})
        raise
    text = f"Ready: ACP version {PROTOCOL_VERSION} on stdio. Give your editor the command `vk acp serve --stdio`."
    show({**about, "ready": True, "role": "operator", "workspaceId": "local"}, text, as_json)
