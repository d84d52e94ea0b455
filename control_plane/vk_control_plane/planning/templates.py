"""Templates for a task, and blueprints for several that depend on each other. Their shape is Veritas Kanban's."""

import re
from datetime import datetime
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from vk_control_plane.board import changing, dependencies, views, writing
from vk_control_plane.board import tasks as board
from vk_control_plane.board.lists import TEMPLATES
from vk_control_plane.board.tasks import Task
from vk_control_plane.operations.arguments import Arguments, Document, Label, Lenient, Name, Remark, Title, parse
from vk_control_plane.operations.context import Call
from vk_control_plane.operations.identity import Caller, Role
from vk_control_plane.operations.registry import Reply, operation
from vk_control_plane.planning import parts
from vk_control_plane.store.database import Tx
from vk_schemas import Refusal, limits
from vk_schemas.board import Priority
from vk_schemas.text import one_line
from vk_schemas.values import Json, present

_VARIABLE = re.compile(r"(?<!\$)\{\{ ?(?:custom:)?([\w-]{1,100}) ?\}\}")
_KEPT_BY_THE_LIST = ("id", "label", "order", "created", "updated")


class Defaults(Arguments):
    type: Name | None = None
    priority: Priority | None = None
    project: Name | None = None
    agent: Name | None = None
    description_template: writing.Description | None = None
    verify: writing.VerifyLines | None = None


class Subtask(Arguments):
    title: Remark
    order: float = 0
    acceptance_criteria: parts.Lines | None = None


class Outline(Arguments):
    title: Title | None = None
    task_defaults: Defaults = Defaults()
    subtask_templates: Annotated[list[Subtask], Field(max_length=limits.TASK_ITEMS)] = []


class Step(Outline):
    ref_id: Label
    title: Title
    blocked_by_refs: writing.References = []


class Template(Outline, Lenient):
    name: Label
    description: writing.Description | None = None
    category: Name | None = None
    blueprint: Annotated[list[Step], Field(max_length=limits.TEMPLATE_TASKS)] = []

    @model_validator(mode="after")
    def _is_wired(self) -> Self:
        needs = {step.ref_id: step.blocked_by_refs for step in self.blueprint}
        if len(needs) < len(self.blueprint):
            raise ValueError("two tasks of the blueprint have the same `refId`")
        if unknown := {ref for refs in needs.values() for ref in refs}.difference(needs):
            raise ValueError(f"`blockedByRefs` names `{one_line(min(unknown))}`, which is no task's `refId`")
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as cycle:
            raise ValueError(f"the blueprint has a cycle: {one_line(', '.join(cycle.args[1]))}") from None
        return self


@operation("planning", Role.AGENT, "read")
async def list_templates(call: Call, args: Arguments) -> Reply:
    """List the task templates and blueprints."""
    return Reply(await call.read(TEMPLATES.every))


def _refuse_if_guarded(caller: Caller, stored: Json) -> None:
    verifies = any(outline.get("taskDefaults", {}).get("verify") for outline in (stored, *stored.get("blueprint", [])))
    if verifies and stored.get("savedBy") != "agent" and caller.role < Role.OPERATOR:
        raise Refusal("That template has the operator's `verify` lines, so only they may change it. Use another name.")


class SaveTemplate(Arguments):
    template: Document = Field(
        description="{name, description, category, title, taskDefaults: {type, priority, project, agent, "
        "descriptionTemplate, verify}, subtaskTemplates: [{title, acceptanceCriteria}], blueprint: [{refId, title, "
        "taskDefaults, subtaskTemplates, blockedByRefs}]}. Text may hold {{variables}}"
    )


@operation("planning", Role.AGENT, "idempotent")
async def save_template(call: Call, args: SaveTemplate) -> Reply:
    """Add a template, or replace the one of that name."""
    fields = {name: value for name, value in args.template.items() if name not in _KEPT_BY_THE_LIST}
    template = parse(Template, "the template", fields)
    if unknown := set(template.model_extra or {}) - {"version", "launch"}:
        raise Refusal(f"The template has an unknown field, `{one_line(min(unknown))}`.")
    # Who wrote a `verify` line decides whether it needs approval, and a template outlives that.
    fields |= {"label": template.name, "savedBy": call.caller.actor}

    def write(tx: Tx) -> Json:
        if not (old := TEMPLATES.maybe(tx, template.name)):
            return TEMPLATES.add(tx, fields)
        _refuse_if_guarded(call.caller, old)
        TEMPLATES.put(tx, {name: old[name] for name in _KEPT_BY_THE_LIST if name in old})
        return TEMPLATES.change(tx, old["id"], fields)

    return Reply(await call.write(write))


class OnTemplate(Arguments):
    template: Name = Field(description="Its name or id")


@operation("planning", Role.AGENT, "remove")
async def delete_template(call: Call, args: OnTemplate) -> Reply:
    """Delete a template. Tasks that were made from it stay."""

    def write(tx: Tx) -> str:
        _refuse_if_guarded(call.caller, TEMPLATES.find(tx, args.template))
        return TEMPLATES.remove(tx, args.template)

    return Reply({"id": await call.write(write), "deleted": True})


class ApplyTemplate(OnTemplate):
    variables: Annotated[dict[Name, Remark], Field(max_length=100)] = {}
    title: Title | None = None
    project: Name | None = None
    sprint: Name | None = None
    id: Name | None = Field(None, description="Add the description and subtasks to this task, and file none")
    preview: bool = Field(False, description="Show the tasks, and change nothing")


class _Filler:
    def __init__(self, values: dict[str, str]) -> None:
        self._values, self._room = values, limits.MESSAGE_BYTES

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: item if name == "verify" else self(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self, value))
        return _VARIABLE.sub(self._value, value) if isinstance(value, str) else value

    def _value(self, match: re.Match[str]) -> str:
        if (value := self._values.get(match[1])) is None:
            raise Refusal(f"The template needs a value for `{match[1]}`. Give it in `variables`, or with --set.")
        self._room -= len(value)
        if self._room < 0:
            raise Refusal("With these variables the template is too long.")
        return value


def _subtasks(outline: Outline) -> list[Json]:
    return [
        parts.SUBTASKS.new(
            present(
                title=s.title,
                acceptanceCriteria=(criteria := s.acceptance_criteria),
                criteriaChecked=criteria and [False] * len(criteria),
            )
        )
        for s in sorted(outline.subtask_templates, key=lambda subtask: subtask.order)
    ]


def _file(tx: Tx, caller: Caller, author: str, outline: Outline, title: str, args: ApplyTemplate) -> Task:
    defaults = outline.task_defaults
    fields = present(
        type=defaults.type,
        title=title,
        description=defaults.description_template,
        project=args.project or defaults.project,
        sprint=args.sprint,
    )
    new = parse(writing.CreateTask, "the template's task", fields)
    task = writing.create(tx, caller, new, subtasks=_subtasks(outline), agent=defaults.agent)
    lines = [{"command": command, "setBy": author} for command in defaults.verify or []]
    board.store(tx, task, task := task._replace(priority=defaults.priority or task.priority, verify=lines or None))
    return task


def _extend(tx: Tx, task: Task, template: Template) -> Task:
    if template.blueprint:
        raise Refusal("A blueprint files tasks of its own. It cannot be added to one that exists.")
    description = "\n\n".join(filter(None, [task.description, template.task_defaults.description_template]))
    after = task._replace(description=parse(writing.TaskFields, "it", {"description": description}).description or "")
    for subtask in _subtasks(template):
        after = parts.SUBTASKS.replaced(after, None, subtask)
    return changing.apply(tx, task, after)


class _Previewed(Exception):
    """Undoes the transaction."""


@operation("planning", Role.AGENT, "write")
async def apply_template(call: Call, args: ApplyTemplate) -> Reply:
    """File the task of a template, or all those of a blueprint with their dependencies."""

    def write(tx: Tx) -> list[Json]:
        stored, moment = TEMPLATES.find(tx, args.template), datetime.now().astimezone()
        known = present(
            title=args.title, project=args.project or stored.get("taskDefaults", {}).get("project"), sprint=args.sprint
        )
        known |= {"date": f"{moment:%Y-%m-%d}", "datetime": moment.isoformat(timespec="seconds"), "author": tx.actor}
        outline = {
            name: stored[name]
            for name in ("title", "taskDefaults", "subtaskTemplates", "blueprint")
            if stored.get(name)
        }
        template = parse(
            Template, "the template", {"name": stored["label"], **_Filler(known | args.variables)(outline)}
        )
        # The operator's `verify` lines need approval if an assistant files them, and it cannot remove them.
        saver = stored.get("savedBy", "import")
        author = "template" if saver == "operator" != call.caller.actor else saver
        if args.id is not None:
            made = [_extend(tx, board.find(tx, args.id), template)]
        elif not template.blueprint:
            made = [_file(tx, call.caller, author, template, args.title or template.title or template.name, args)]
        else:
            filed = {step.ref_id: _file(tx, call.caller, author, step, step.title, args) for step in template.blueprint}
            for step in template.blueprint:
                dependencies.replace(tx, filed[step.ref_id], [filed[ref].id for ref in step.blocked_by_refs])
            made = list(filed.values())
        shown = [views.whole(tx, task) for task in made]
        if args.preview:
            raise _Previewed(shown)
        return shown

    try:
        return Reply(await call.write(write))
    except _Previewed as preview:
        return Reply(preview.args[0], notes=["This is a preview. Nothing was filed, and these ids will not be used."])
