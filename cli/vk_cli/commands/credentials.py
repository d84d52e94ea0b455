"""vk credentials."""

import os
import sys
from typing import Annotated

import typer

from vk_cli.client import call
from vk_cli.layout import table
from vk_cli.options import default_command
from vk_cli.output import AsJson, show
from vk_schemas import KEYRING_SERVICE, Refusal
from vk_schemas.limits import SECRET_BYTES
from vk_schemas.values import Json, present

app = typer.Typer()


@default_command(app, "Define the secrets that tool servers get and agents never see.")
def list_(as_json: AsJson = False) -> None:
    """List credentials and their sources. Values are never shown."""
    found = call("list_credentials")
    rows = [(c["id"], c["source"]["kind"], c["source"]["reference"], ", ".join(c["usedBy"])) for c in found]
    problems = [f"\n{c['problem']}" for c in found if "problem" in c]
    listed = "\n".join([table(rows, "NAME", "SOURCE", "FROM", "USED BY"), *problems])
    show(found, listed if rows else "No credentials. Define one with `vk credentials add`.", as_json)


@app.command()
def add(
    name: str,
    from_env: Annotated[str | None, typer.Option(metavar="VAR", help="Of the client that starts a run.")] = None,
    from_file: Annotated[str | None, typer.Option(metavar="PATH", help="Every sandbox then hides it.")] = None,
    from_command: Annotated[str | None, typer.Option(metavar="CMD", help="A shell line that prints it.")] = None,
    scope: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only these tools. Repeatable.")] = None,
    approve: Annotated[bool, typer.Option("--approve", help="Ask before every call that uses it.")] = False,
    ttl: Annotated[int | None, typer.Option(metavar="SECONDS", help="Of a lease. Default: 3600.")] = None,
    max_uses: Annotated[int | None, typer.Option(help="Calls on one lease. Default: 10000.")] = None,
    renew: Annotated[bool, typer.Option(help="With --no-renew, those terms cover a whole run.")] = True,
    as_json: AsJson = False,
) -> None:
    """Define a credential. With no source, its value is read from the terminal or stdin and kept in your keyring."""
    from_file = from_file and os.path.realpath(os.path.expanduser(from_file))
    given = present(environment=from_env, file=from_file, command=from_command)
    if len(given) > 1:
        raise Refusal("Give only one of --from-env, --from-file and --from-command.")
    kind, reference = next(iter(given.items()), ("keyring", name))
    if not given:
        _keep_in_keyring(name)
    definition: Json = {
        "id": name,
        "source": {"kind": kind, "reference": reference},
        "scope": {"tools": scope or []},
        "lease": present(ttlSeconds=ttl, maxUses=max_uses, renewable=renew),
        "approval": "required" if approve else "not-required",
    }
    added = call("add_credential", definition=definition)
    show(
        added,
        f"Added {name}. {added.get('problem') or f'Give it to a server with `--credential VAR={name}`.'}",
        as_json,
    )


def _keep_in_keyring(name: str) -> None:
    import getpass

    import keyring
    from keyring.errors import KeyringError

    try:
        keyring.get_password(KEYRING_SERVICE, name)  # before the person is asked to type anything
        value = getpass.getpass(f"Value of {name}: ") if sys.stdin.isatty() else sys.stdin.read(SECRET_BYTES + 1)
        if not 0 < len(value := value.removeprefix("\ufeff").strip()) <= SECRET_BYTES:
            raise Refusal(f"The value must be 1 to {SECRET_BYTES} characters. Type it, or pipe it in.")
        keyring.set_password(KEYRING_SERVICE, name, value)
    except KeyringError as error:
        raise Refusal(
            f"The keyring cannot be used ({type(error).__name__}). Use --from-env, --from-file or --from-command."
        ) from None


@app.command("delete", hidden=True)
@app.command()
def remove(name: str, as_json: AsJson = False) -> None:
    """Remove a credential, and revoke its leases."""
    removed = call("remove_credential", credentialId=name)
    lines = [f"Removed {name}.", *(f"The tool server {server} still needs it." for server in removed["usedBy"])]
    if removed["source"]["kind"] == "keyring":
        import keyring
        from keyring.errors import KeyringError

        try:
            keyring.delete_password(KEYRING_SERVICE, removed["source"]["reference"])
        except KeyringError:
            lines.append("Its value could not be deleted from the keyring.")
    if removed.get("revoked") is False:
        lines.append("The login was deleted here, but its issuer did not revoke it.")
    show(removed, " ".join(lines), as_json)


@app.command()
def leases(
    attempt: Annotated[str | None, typer.Argument(metavar="[ATTEMPT]", help="Only this run's.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the latest leases."""
    found = call("list_credential_leases", attemptId=attempt)
    rows = [
        (x["issuedAt"], x["definitionId"], x["serverId"], x.get("attemptId", "discovery"), x["uses"], x["state"])
        for x in found
    ]
    show(
        found, table(rows, "ISSUED", "CREDENTIAL", "SERVER", "FOR", "USES", "STATE") if rows else "No leases.", as_json
    )
