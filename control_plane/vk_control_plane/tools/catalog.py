"""Compiles `run-tool-catalog/v1`: every tool of a run's servers, its name, and the rules that decide it. Pure."""

from collections.abc import Iterator, Mapping, Sequence

from vk_control_plane.policy import gate, matching
from vk_control_plane.tools.servers import Stored
from vk_schemas.runner import Action
from vk_schemas.tools import Credential, Rule, Ruling, qualified_name
from vk_schemas.values import Json, digest, present


def action(server_id: str, tool: Json, arguments: Json, summary: str = "") -> Action:
    return Action(
        kind="catalog",
        tool=f"{server_id}/{tool['name']}",
        summary=summary,
        paths=[],
        input=arguments,
        readOnly=tool["externalAction"] == "read",
    )


def changed_rule(server_id: str) -> Rule:
    reason = f"The tool is new or has changed. `vk tool-servers accept {server_id}` accepts it as it is now."
    return Rule(id=f"server:{server_id}:unaccepted", decision="approval", reason=reason)


def compile_entry(
    stored: Stored, guards: Sequence[Rule], credentials: Mapping[str, Credential], problem: str | None = None
) -> Json:
    """`guards` are the rules that concern the run. A server with a `problem` offers nothing."""
    server, discovery = stored.server, stored.discovery or {}
    problem = problem or discovery.get("error")
    used = [credentials[name] for name in server.credential_ids if name in credentials]
    bindings = [
        {
            "credentialReference": name,
            "credentialDefinitionDigest": credentials[name].sealed()["digest"],
            "scopeDigest": digest(credentials[name].scope.as_json()),
            "target": target.model_dump(),
        }
        for name, target in server.placeholders("credential")
        if name in credentials
    ]
    return present(
        serverId=server.id,
        serverVersion=discovery.get("serverVersion"),
        definitionDigest=stored.record["digest"],
        discoveryDigest=discovery.get("digest"),
        transport=server.transport.kind,
        requirement=server.requirement,
        status="degraded" if problem else "ready",
        error=problem,
        credentialBindings=bindings or None,
        tools=[] if problem else [_compile_tool(stored, tool, guards, used) for tool in discovery.get("tools", [])],
    )


def _compile_tool(stored: Stored, tool: Json, guards: Sequence[Rule], credentials: Sequence[Credential]) -> Json:
    """Its `decision` is that of a call whose arguments meet no rule."""
    call = action(stored.server.id, tool, {})
    rules = [*(rule for rule in guards if matching.names(rule, call)), *_own_rules(stored, tool, credentials)]
    verdict = gate.judge(call, gate.Bounds(rules))
    return {
        **tool,
        "qualifiedName": qualified_name(stored.server.id, tool["name"]),
        "decision": verdict.decision,
        "reason": verdict.reason,
        "accepted": stored.accepted.get(tool["name"]) == tool["digest"],
        "rules": [rule.as_json() for rule in rules],
    }


def _own_rules(stored: Stored, tool: Json, credentials: Sequence[Credential]) -> Iterator[Rule]:
    """What the server's definition, and its credentials', say about one tool."""
    server, name = stored.server, tool["name"]

    def listed(globs: Sequence[str]) -> str | None:
        return next((glob for glob in globs if matching.selects(glob, server.id, name)), None)

    def rule(decision: Ruling, source: str, reason: str) -> Rule:
        return Rule(id=source, decision=decision, reason=reason)

    lists: list[tuple[Ruling, Sequence[str], str]] = [
        ("deny", server.denied_tools, "denies"),
        ("approval", ["*"] if server.approval_mode == "always" else server.approval_required_tools, "asks before"),
        ("allow", server.allowed_tools, "allows"),
    ]
    for decision, globs, verb in lists:
        if glob := listed(globs):
            yield rule(decision, f"server:{server.id}:{decision}", f"The definition of {server.id} {verb} `{glob}`.")
    offered = server.only_tools
    if offered is None:  # as in Veritas Kanban, whose `allowedTools` leaves nothing else
        offered = server.allowed_tools and [*server.allowed_tools, *server.approval_required_tools]
    if offered and not listed(offered):
        yield rule("deny", f"server:{server.id}:unlisted", f"The definition of {server.id} does not list it.")
    if stored.accepted.get(name) != tool["digest"]:
        yield changed_rule(server.id)
    for credential in credentials:
        if credential.scope.tools and not listed(credential.scope.tools):
            yield rule("deny", f"credential:{credential.id}", f"It is outside the scope of {credential.id}.")
        if credential.approval == "required":
            yield rule("approval", f"credential:{credential.id}", f"Each use of {credential.id} needs approval.")


def for_agent(catalog: Json) -> Json:
    """Without the denied tools, or the rules."""
    entries = [
        {
            **entry,
            "tools": [
                {key: value for key, value in tool.items() if key != "rules"}
                for tool in entry["tools"]
                if tool["decision"] != "deny"
            ],
        }
        for entry in catalog["entries"]
    ]
    return {**{key: value for key, value in catalog.items() if key != "rules"}, "entries": entries}
