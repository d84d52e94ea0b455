"""vk daemon."""

from contextlib import suppress

import typer

from vk_cli.output import AsJson, show
from vk_cli.session import greet
from vk_providers.home import Home
from vk_schemas.values import Json

app = typer.Typer(no_args_is_help=True, help="Inspect or stop the background process. It starts by itself when needed.")


def _ask(home: Home, service: str) -> Json | None:
    if not (greeted := greet(home, "operator", {"service": service})):
        return None
    connection, welcome = greeted
    with connection, suppress(ConnectionError):
        connection.recv(1)  # after `stop`, it closes only with the daemon's process
    return welcome


def stop_daemon(home: Home) -> Json | None:
    return _ask(home, "stop")


@app.command()
def status(as_json: AsJson = False) -> None:
    """Say whether the daemon is running. Starts nothing."""
    home = Home.from_environment()
    daemon = _ask(home, "status")
    text = f"Running: pid {daemon['pid']}, version {daemon['version']}" if daemon else "Not running"
    data = {"running": bool(daemon), "pid": None, "version": None, **(daemon or {}), "home": str(home.root)}
    show(data, f"{text}\nState: {home.root}\nLog: {home.log}", as_json)


@app.command()
def stop(as_json: AsJson = False) -> None:
    """Stop the daemon. Agents keep working, and wait for the next one when they need an answer."""
    daemon = stop_daemon(Home.from_environment())
    show({"stopped": bool(daemon), **(daemon or {})}, "Stopped." if daemon else "Not running.", as_json)
