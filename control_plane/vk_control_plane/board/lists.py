"""Managed lists: projects, sprints, task types, columns and templates. An item is named by its id or its label."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import ColumnElement, bindparam, delete, func, insert, select, union_all

from vk_control_plane import settings
from vk_control_plane.store import journal
from vk_control_plane.store.database import Prepared, Tx
from vk_control_plane.store.tables import aliases, items, tallies
from vk_schemas import Refusal
from vk_schemas.text import one_line
from vk_schemas.values import Json, now, random_id

_SLUG_CHARS = 50
_in_list = select(items.c.id, items.c.document).where(items.c.list == bindparam("name"))
_EVERY = Prepared(_in_list)
_NAMED = Prepared(
    union_all(
        _in_list.where(items.c.id == bindparam("given")),
        _in_list.where(items.c.folded == bindparam("label")),
    )
)
_ALIASES = Prepared(_aliases := select(*aliases.c["alias", "item_id"]).where(aliases.c.list == bindparam("name")))
_ALIASES_OF = Prepared(_aliases.with_only_columns(aliases.c.alias).where(aliases.c.item_id == bindparam("item")))


def labels_of(item: Json) -> list[str]:
    return [item["label"], *item.get("formerLabels", [])]


@dataclass(frozen=True)
class Managed:
    name: str
    noun: str
    facet: str | None = None  # the column by which tasks refer to an item
    closed: bool = False  # a task may name only what is in the list, whose ids are plain words

    def every(self, tx: Tx, *, hidden_too: bool = True) -> list[Json]:
        found = [json.loads(document) for _, document in tx.send(_EVERY, {"name": self.name})]
        shown = (item for item in found if hidden_too or not item.get("isHidden"))
        return sorted(shown, key=lambda item: (item["order"], item.get("created", ""), item["id"]))

    def _named(self, tx: Tx, given: str) -> dict[str, str]:
        found = dict(tx.send(_NAMED, {"name": self.name, "given": given, "label": given.casefold()}))
        return {given: found[given]} if given in found else found

    def _one(self, tx: Tx, given: str) -> tuple[str, str] | None:
        if len(found := self._named(tx, given)) > 1:
            raise Refusal(f"Several {self.noun}s are called `{one_line(given)}`. Give an id: {', '.join(found)}.")
        return next(iter(found.items()), None)

    def maybe(self, tx: Tx, given: str) -> Json | None:
        return json.loads(found[1]) if (found := self._one(tx, given)) else None

    def exactly(self, tx: Tx, item_id: str) -> Json | None:
        return json.loads(found) if (found := self._named(tx, item_id).get(item_id)) else None

    def find(self, tx: Tx, given: str) -> Json:
        if item := self.maybe(tx, given):
            return item
        known = ", ".join(item["label"] for item in self.every(tx)[:20]) or "none yet"
        raise Refusal(f"Item not found: no {self.noun} is called `{one_line(given)}`. There are: {one_line(known)}.")

    def resolve(self, tx: Tx, given: str) -> str:
        """What a task stores for this name. In an open list, one that names no item is kept as it is."""
        if found := self._one(tx, given):
            return found[0]
        if not self.closed:
            renamed = {alias.casefold(): item_id for alias, item_id in tx.send(_ALIASES, {"name": self.name})}
            return str(renamed.get(given.casefold(), given))
        known = ", ".join(item["id"] for item in self.every(tx))
        raise Refusal(f'Invalid task {self.facet} "{one_line(given)}" for the configured board. Use one of {known}.')

    def spellings(self, tx: Tx, given: str) -> tuple[str, ...]:
        """What tasks have stored for it, its id first."""
        item_id = self.resolve(tx, given)
        others = () if self.closed else tx.send(_ALIASES_OF, {"name": self.name, "item": item_id})
        return (item_id, *(alias for (alias,) in others))

    def owners(self, tx: Tx) -> Callable[[str], str]:
        """The inverse: from what a task has stored, to its item's id."""
        ids = dict(tx.send(_ALIASES, {"name": self.name}))
        return lambda stored: ids.get(stored, stored)

    def adopt(self, tx: Tx) -> None:
        """Note the former labels, and those that tasks were filed under before an item had them."""
        if self.closed or not self.facet:
            return
        every = self.every(tx)
        by_label = {label.casefold(): item["id"] for item in every for label in item.get("formerLabels", [])}
        by_label |= {item["label"].casefold(): item["id"] for item in every}
        used = {row[0] for row in tx.all(select(tallies.c[self.facet]).distinct())}
        former = {label for item in every for label in item.get("formerLabels", [])}
        loose = (used | former) - {"", *(item["id"] for item in every)}
        rows = [
            {"list": self.name, "alias": n, "item_id": by_label[n.casefold()]}
            for n in loose
            if n.casefold() in by_label
        ]
        tx.run(delete(aliases).where(aliases.c.list == self.name))
        tx.run_many(insert(aliases), rows)

    def counted(self, tx: Tx, given: str) -> ColumnElement[bool]:
        """The condition for its rows among the tallies."""
        return tallies.c[self.facet or ""].in_(self.spellings(tx, given))

    def put(self, tx: Tx, item: Json) -> Json:
        tx.run(delete(items).where(items.c.list == self.name, items.c.id == item["id"]))
        tx.run(insert(items), list=self.name, id=item["id"], folded=item["label"].casefold(), document=item)
        return item

    def next_order(self, tx: Tx) -> int:
        last = select(func.max(items.c.document["order"].as_integer())).where(items.c.list == self.name)
        return 0 if (order := tx.one(last)[0]) is None else int(order) + 1

    def add(self, tx: Tx, fields: Json) -> Json:
        slug = re.sub(r"[\W_]+", "-", fields["label"].lower())[:_SLUG_CHARS].strip("-") or self.noun
        if self.closed and (self._named(tx, slug) or self._named(tx, fields["label"])):
            raise Refusal(f"There is already a {self.noun} `{one_line(slug)}`.")
        item_id, at = slug if self.closed else f"{slug}-{random_id(6)}", now()
        self._record(tx, "created", item_id, label=fields["label"])
        item = self.put(tx, {**fields, "id": item_id, "order": self.next_order(tx), "created": at, "updated": at})
        self.adopt(tx)
        return item

    def succeeding(self, old: Json, new: Json) -> Json:
        """Tasks and the operator's rules may name a project or sprint by a label that it has had."""
        former = [label for label in dict.fromkeys([*labels_of(old), *labels_of(new)]) if label != new["label"]]
        return new | {"formerLabels": former} if former and self in (PROJECTS, SPRINTS) else new

    def change(self, tx: Tx, given: str, fields: Json) -> Json:
        item = self.find(tx, given)
        self._record(tx, "updated", item["id"], fields=list(fields))
        item = self.put(tx, self.succeeding(item, {**item, **fields, "updated": now()}))
        self.adopt(tx)
        return item

    def reorder(self, tx: Tx, first: list[str]) -> list[Json]:
        """Those named come first, and the rest keep their order. A name that is unknown is passed over."""
        ranks = {item["id"]: rank for rank, given in enumerate(first) if (item := self.maybe(tx, given))}
        ordered = sorted(self.every(tx), key=lambda item: ranks.get(item["id"], len(first)))
        self._record(tx, "reordered", None)
        return [
            item if item["order"] == order else self.put(tx, {**item, "order": order, "updated": now()})
            for order, item in enumerate(ordered)
        ]

    def removal(self, tx: Tx, given: str) -> Json:
        """Whether it can be removed without force."""
        item, references = self.maybe(tx, given), 0
        if item and self.facet:
            references = tx.one(select(func.sum(tallies.c.tasks)).where(self.counted(tx, item["id"])))[0] or 0
        default = bool(item and item.get("isDefault"))
        allowed = bool(item) and not (default or references)
        return {"allowed": allowed, "canDelete": allowed, "referenceCount": references, "isDefault": default}

    def remove(self, tx: Tx, given: str, *, force: bool = False) -> str:
        item, removal = self.maybe(tx, given), self.removal(tx, given)
        if not item or removal["isDefault"]:
            raise Refusal(f"Cannot delete default item or item not found: {one_line(given)}.")
        if self is COLUMNS and item["id"] == settings.current(tx).first_status:
            raise Refusal("New tasks start in this column. Change `board.defaultStatus` first.")
        if (count := removal["referenceCount"]) and not (force and self is not COLUMNS):
            forcing = "" if self is COLUMNS else ", or pass `force`"
            raise Refusal(f"Cannot delete item with references: {count} task(s) name it. Move them first{forcing}.")
        tx.run(delete(items).where(items.c.list == self.name, items.c.id == item["id"]))
        self.adopt(tx)
        self._record(tx, "deleted", item["id"], label=item["label"])
        return str(item["id"])

    def _record(self, tx: Tx, what: str, item_id: str | None, **told: object) -> None:
        journal.record(tx, f"{self.noun}.{what}", {"id": item_id, **told})


PROJECTS = Managed("projects", "project", "project")
SPRINTS = Managed("sprints", "sprint", "sprint")
TYPES = Managed("task-types", "type", "type", closed=True)
COLUMNS = Managed("columns", "column", "status", closed=True)
TEMPLATES = Managed("templates", "template")
BY_NAME = {managed.name: managed for managed in (PROJECTS, SPRINTS, TYPES, COLUMNS, TEMPLATES)}
BY_FACET = {managed.facet: managed for managed in BY_NAME.values() if managed.facet}
