"""What would happen, without making it happen."""

import posixpath
from pathlib import PurePosixPath

from pydantic import Field

from vk_control_plane.board import tasks as board
from vk_control_plane.operations.arguments import Arguments, Document, Name
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.policy import gate, matching
from vk_control_plane.policy.matching import OWN_ARGUMENTS
from vk_control_plane.profiles import catalog as profiles
from vk_control_plane.runs import planning
from vk_control_plane.store.database import Tx
from vk_control_plane.tools import catalog, provision, servers
from vk_schemas import Refusal
from vk_schemas.runner import Action
from vk_schemas.text import one_line
from vk_schemas.tools import Rule
from vk_schemas.values import Json, present

_WORKTREE = PurePosixPath("/worktree")  # stands for any run's


class PreviewLaunch(Arguments):
    id: Name | None = Field(None, description="Task id. Default: a new task in the client's repository")
    agent: Name | None = None


@operation("runs", Role.AGENT, "ask")
async def preview_launch(call: Call, args: PreviewLaunch) -> Reply:
    """Show how start_agent would start an agent, or why it would refuse. It may discover tool servers."""

    def read(tx: Tx) -> tuple[Json, list[str]]:
        if args.id is None:
            return {"repo": call.caller.repo, "base_branch": None, "project": None}, []
        task = board.find(tx, args.id)._asdict()
        try:
            planning.startable(tx, args.id)
        except Refusal as why:
            return task, [str(why)]
        return task, []

    task, blockers = await call.read(read)
    plan = await planning.survey(call, args.agent, task["repo"], task["base_branch"], task["project"])
    profile = plan.profile
    return Reply(
        present(
            taskId=task.get("id"),
            agent=profile.name,
            provider=profile.provider,
            command=plan.installation.command,
            model=plan.model,
            role=profile.role,
            repo=task["repo"],
            baseBranch=plan.base.branch,
            sandbox=profile.sandbox,
            sandboxBackend=plan.backend,
            credentialPlan=plan.credential_plan,
            providerRuntimeManifest=plan.runtime,
            catalog=plan.tools.catalog(),
            blockers=blockers + plan.blockers,
        )
    )


class ExplainPolicy(Arguments):
    tool: Name = Field(description="SERVER/TOOL, or shell, edit, read or network")
    arguments: Document = {}
    agent: Name | None = None
    project: Name | None = None


@operation("runs", Role.AGENT, "ask")
async def explain_policy(call: Call, args: ExplainPolicy) -> Reply:
    """Say which rule would decide a call in a run that started now."""

    def read(tx: Tx) -> tuple[profiles.Profile | None, list[str]]:
        profile = profiles.named(profiles.load(tx), args.agent) if args.agent else None
        known = profile.tool_servers if profile else [stored.server.id for stored in servers.every(tx)]
        return profile, [name for name in known if args.tool.startswith((f"{name}/", f"{name[:16]}_"))]

    profile, server_ids = await call.read(read)
    who = {"agent": args.agent, "project": args.project, "role": profile.role if profile else None}
    tools = await provision.provide(call.plane, server_ids, call.caller.env, **who)
    action, rules = _own_action(args, tools) if args.tool in OWN_ARGUMENTS else _catalog_action(args, tools)
    home = posixpath.expanduser("~")
    verdict = gate.judge(action, gate.Bounds(rules, _WORKTREE, PurePosixPath(call.plane.home.private), home=home))
    others = [r.as_json() for r in rules if r.id != verdict.rule and matching.applies(r, action, _WORKTREE, home)]
    return Reply(present(decision=verdict.decision, reason=verdict.reason, rule=verdict.rule, overruled=others))


def _own_action(args: ExplainPolicy, tools: provision.Provision) -> tuple[Action, list[Rule]]:
    kind, name = next(pair for pair in OWN_ARGUMENTS.items() if pair[0] == args.tool)
    if not isinstance(target := args.arguments.get(name), str):
        raise Refusal(f"Give the {name}, with `--arg {name}=TEXT`.")
    paths = [posixpath.normpath(_WORKTREE / posixpath.expanduser(target))] if name == "path" else []
    return Action(kind=kind, tool=kind, summary=target, paths=paths, input=args.arguments), tools.guards


def _catalog_action(args: ExplainPolicy, tools: provision.Provision) -> tuple[Action, list[Rule]]:
    for entry in tools.entries:
        if "error" in entry:
            raise Refusal(entry["error"])
        for tool in entry["tools"]:
            if args.tool in (f"{entry['serverId']}/{tool['name']}", tool["qualifiedName"]):
                rules = [Rule.model_validate(rule) for rule in tool["rules"]]
                return catalog.action(entry["serverId"], tool, args.arguments), rules
    whose = f"The profile {args.agent} has" if args.agent else "There is"
    raise Refusal(f"{whose} no tool `{one_line(args.tool)}`. Write SERVER/TOOL, or one of {', '.join(OWN_ARGUMENTS)}.")
