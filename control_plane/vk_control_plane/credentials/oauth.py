"""OAuth logins. The MCP SDK keeps the tokens, in a store of their own, and refreshes them."""

import os
import secrets
from contextlib import suppress
from typing import TYPE_CHECKING

from vk_providers.home import Home, write_private
from vk_schemas import Refusal

if TYPE_CHECKING:
    from mcp.client.oauth import UserAuth

LOG_IN = "Log in with `vk tool-servers login`."


def authorizer(home: Home, url: str, *, interactive: bool = False) -> "UserAuth":
    from mcp.client.oauth import FileOAuthStore, OAuthApp, authorize_in_browser

    key = home.private / "oauth.key"
    if not key.exists():
        write_private(draft := key.with_suffix(f".{secrets.token_hex(4)}"), secrets.token_hex(32).encode())
        with suppress(FileExistsError):  # the first to make one wins
            os.link(draft, key)
        draft.unlink()
    store = FileOAuthStore(home.private, encryption_key=key.read_text())
    handler = authorize_in_browser if interactive else None
    return OAuthApp("Veritas", store=store, authorization_handler=handler).auth(url, user_id="operator")


async def access_token(home: Home, url: str) -> str:
    from mcp.client.oauth import AuthorizationRequiredError, OAuthError

    try:
        return await authorizer(home, url).get_access_token()
    except AuthorizationRequiredError:
        raise Refusal(f"There is no login, or it has ended. {LOG_IN}") from None
    except OAuthError as error:
        raise Refusal(f"The login could not be refreshed ({error.reason}). Try again later.") from None


async def forget(home: Home, url: str) -> bool:
    """Whether the tokens were also revoked."""
    return await authorizer(home, url).delete_tokens()
