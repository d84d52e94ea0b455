"""Asks a model server of the user's own what it has."""

import http.client
import json
import urllib.request

from vk_providers.adapters.base import MALFORMED
from vk_providers.installations import Installation
from vk_schemas import Refusal
from vk_schemas.limits import MIB


def served_to(found: Installation) -> list[str]:
    server, url = found.agent.local, found.settings["model_providers"]["local"]["base_url"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"{url}/models", timeout=5) as answer:
            served = [model["id"] for model in json.loads(answer.read(MIB))["data"] or []]
    except (OSError, http.client.HTTPException, *MALFORMED) as error:
        raise Refusal(f"{server['name']} does not answer at {url} ({error}). {server['start']}") from None
    if not (models := [name for name in served if "embed" not in name]):
        raise Refusal(f"{server['name']} has no model at {url}. {server['fetch']}")
    return models
