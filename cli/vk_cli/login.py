"""`vk tool-servers login`. It runs in the person's own process, where their browser is."""

import anyio
from mcp.client.oauth import OAuthError

from vk_cli.client import call
from vk_control_plane.credentials import oauth
from vk_providers.home import Home
from vk_schemas import Refusal
from vk_schemas.tools import PLACEHOLDER
from vk_schemas.values import Json


def log_in(server_id: str) -> Json:
    """The login becomes a credential of the server's, which is then discovered with it."""
    definition = call("get_tool_server", serverId=server_id)
    transport = definition["transport"]
    if transport["kind"] != "http" or PLACEHOLDER.search(transport["url"]):
        raise Refusal("Only a server with a plain --url has a login. Give this one a --credential.")
    try:
        anyio.run(oauth.authorizer(Home.from_environment(), transport["url"], interactive=True).authorize)
    except OAuthError as error:
        raise Refusal(f"The login failed: {error}. If the server takes a token, give it a --credential.") from None

    name = f"{server_id[:70]}.login"
    known: Json = next((item for item in call("list_credentials") if item["id"] == name), {})
    terms: Json = {key: known[key] for key in ("scope", "lease", "approval") if key in known}
    call("add_credential", definition={**terms, "id": name, "source": {"kind": "oauth", "reference": transport["url"]}})
    headers = [header for header in transport["headers"] if header["name"].lower() != "authorization"]
    headers.append({"name": "Authorization", "value": f"Bearer {{credential:{name}}}"})
    transport |= {"headers": headers, "credentialReferences": []}
    # Logging in again is no review of what has changed since the tools were accepted.
    mode = "update" if known else "add"
    return dict(call("save_tool_server", definition={**definition, "discoverWithCredentials": True}, mode=mode))
