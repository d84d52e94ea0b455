"""The operations on projects, sprints, task types and columns."""

from typing import Annotated, Literal

from pydantic import Field

from vk_control_plane.board import lists
from vk_control_plane.board.lists import PROJECTS, SPRINTS, Managed
from vk_control_plane.operations.arguments import Arguments, Label, Lenient, Name, OnItem, given
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Role
from vk_control_plane.operations.registry import Reply, operation, require
from vk_control_plane.policy import matching, rules
from vk_control_plane.store.database import Tx
from vk_schemas import Refusal, limits
from vk_schemas.text import one_line
from vk_schemas.values import Json, compact

About = Annotated[str, Field(max_length=limits.NOTE_CHARS)]
Colour = Annotated[str, Field(pattern=r"^#?[A-Za-z0-9/-]{1,50}$")]


class ListItems(Lenient):
    include_hidden: bool = False


class CreateSprint(Lenient):
    label: Label
    description: About | None = None


class CreateProject(CreateSprint):
    color: Colour | None = None


class UpdateSprint(OnItem):
    label: Label | None = None
    description: About | None = None
    is_hidden: bool | None = None


class UpdateProject(UpdateSprint):
    color: Colour | None = None


class DeleteItem(OnItem):
    force: bool = False


class Reorder(Lenient):
    ordered_ids: Annotated[list[Name], Field(max_length=10 * limits.PAGE_ROWS)]


def _fields(args: Arguments) -> Json:
    return given(args, *{"label", "description", "color", "is_hidden"}.intersection(type(args).model_fields))


def _told(managed: Managed, what: str, item: Json) -> Reply:
    return Reply(item, f"{managed.noun.capitalize()} {what}: {one_line(item['label'])}\n{compact(item)}")


async def _list(call: Call, managed: Managed, args: ListItems) -> Reply:
    return Reply(await call.read(lambda tx: managed.every(tx, hidden_too=args.include_hidden)))


async def _create(call: Call, managed: Managed, args: Arguments) -> Reply:
    return _told(managed, "created", await call.write(lambda tx: managed.add(tx, _fields(args))))


async def _update(call: Call, managed: Managed, item: str, args: Arguments) -> Reply:
    return _told(managed, "updated", await call.write(lambda tx: managed.change(tx, item, _fields(args))))


async def _delete(call: Call, managed: Managed, args: DeleteItem) -> Reply:
    item_id = await call.write(lambda tx: managed.remove(tx, args.id, force=args.force))
    return Reply({"id": item_id, "deleted": True}, f"{managed.noun.capitalize()} deleted: {item_id}")


async def _reorder(call: Call, managed: Managed, args: Reorder) -> Reply:
    ordered = await call.write(lambda tx: managed.reorder(tx, args.ordered_ids))
    return Reply(ordered, f"{managed.name.capitalize()} reordered\n{compact(ordered)}")


@operation("board", Role.AGENT, "read")
async def list_sprints(call: Call, args: ListItems) -> Reply:
    """List sprints. Wherever a sprint or project is named, its id or its label will do."""
    return await _list(call, SPRINTS, args)


@operation("board", Role.AGENT, "read")
async def list_projects(call: Call, args: ListItems) -> Reply:
    """List projects."""
    return await _list(call, PROJECTS, args)


@operation("board", Role.AGENT, "read")
async def get_sprint(call: Call, args: OnItem) -> Reply:
    """Read a sprint."""
    return Reply(await call.read(lambda tx: SPRINTS.find(tx, args.id)))


@operation("board", Role.AGENT, "read")
async def get_project(call: Call, args: OnItem) -> Reply:
    """Read a project."""
    return Reply(await call.read(lambda tx: PROJECTS.find(tx, args.id)))


@operation("board", Role.AGENT, "write")
async def create_sprint(call: Call, args: CreateSprint) -> Reply:
    """Add a sprint."""
    return await _create(call, SPRINTS, args)


@operation("board", Role.AGENT, "write")
async def create_project(call: Call, args: CreateProject) -> Reply:
    """Add a project. A color is like #8B5CF6 or green-500."""
    return await _create(call, PROJECTS, args)


@operation("board", Role.AGENT, "write")
async def update_sprint(call: Call, args: UpdateSprint) -> Reply:
    """Change or hide a sprint."""
    return await _update(call, SPRINTS, args.id, args)


@operation("board", Role.AGENT, "write")
async def update_project(call: Call, args: UpdateProject) -> Reply:
    """Change or hide a project."""
    return await _update(call, PROJECTS, args.id, args)


@operation("board", Role.AGENT, "remove")
async def delete_sprint(call: Call, args: DeleteItem) -> Reply:
    """Delete a sprint. If it has tasks this needs `force`, and they go on naming it."""
    return await _delete(call, SPRINTS, args)


@operation("board", Role.AGENT, "remove")
async def delete_project(call: Call, args: DeleteItem) -> Reply:
    """Delete a project. If it has tasks this needs `force`, and they go on naming it."""

    def is_ruled(tx: Tx) -> bool:
        labels = lists.labels_of(project) if (project := PROJECTS.maybe(tx, args.id)) else []
        return any(rule.project and matching.is_for_project(rule, labels) for rule in rules.every(tx))

    if args.force and await call.read(is_ruled):
        await require(call, Role.OPERATOR, "`force` on a project that a rule names")
    return await _delete(call, PROJECTS, args)


@operation("board", Role.AGENT, "idempotent")
async def reorder_sprints(call: Call, args: Reorder) -> Reply:
    """Put these sprints first, in this order."""
    return await _reorder(call, SPRINTS, args)


@operation("board", Role.AGENT, "idempotent")
async def reorder_projects(call: Call, args: Reorder) -> Reply:
    """Put these projects first, in this order."""
    return await _reorder(call, PROJECTS, args)


@operation("board", Role.AGENT, "read")
async def can_delete_sprint(call: Call, args: OnItem) -> Reply:
    """Say whether a sprint can be deleted, and how many tasks it has."""
    return Reply(await call.read(lambda tx: SPRINTS.removal(tx, args.id)))


class ListLayout(Arguments):
    list: Literal["columns", "task-types"]


@operation("planning", Role.AGENT, "read")
async def list_layout(call: Call, args: ListLayout) -> Reply:
    """List the board's columns, whose ids are the statuses, or its task types."""
    return Reply(await call.read(lists.BY_NAME[args.list].every))


class SetLayout(ListLayout):
    id: Name | None = Field(None, description="To change or remove one. Without it, `label` adds one")
    label: Label | None = None
    color: Colour | None = None
    position: Annotated[int, Field(ge=1)] | None = Field(None, description="From 1")
    remove: bool = False


@operation("planning", Role.AGENT, "write")
async def set_layout(call: Call, args: SetLayout) -> Reply:
    """Add, rename, move or remove a column or a task type. The built-in ones cannot be removed."""
    managed = lists.BY_NAME[args.list]

    def write(tx: Tx) -> list[Json]:
        if args.id is None and (args.remove or args.label is None):
            raise Refusal("Give the `id` of one to change, or the `label` of one to add.")
        if args.id is not None and args.remove:
            managed.remove(tx, args.id)
            return managed.every(tx)
        item = managed.add(tx, _fields(args)) if args.id is None else managed.change(tx, args.id, _fields(args))
        others = [other["id"] for other in managed.every(tx) if other["id"] != item["id"]]
        return managed.reorder(tx, [*others[: args.position - 1], item["id"]]) if args.position else managed.every(tx)

    return Reply(await call.write(write))
