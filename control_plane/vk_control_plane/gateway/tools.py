"""A run's tools, and a request to call one."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from vk_control_plane.policy import gate
from vk_control_plane.tools import catalog
from vk_control_plane.upstreams.session import Progress
from vk_schemas.tools import Rule
from vk_schemas.validation import validator
from vk_schemas.values import Json, fingerprint

if TYPE_CHECKING:
    from jsonschema_rs import Validator


@dataclass
class Tool:
    server_id: str
    entry: Json  # in the catalog
    run_bounds: gate.Bounds
    catalog_digest: str
    changed: bool = False  # the server no longer lists it as the catalog does

    @cached_property
    def checker(self) -> "Validator":
        return validator(self.entry["inputSchema"])

    @cached_property
    def _bounds(self) -> gate.Bounds:
        return replace(self.run_bounds, rules=[Rule.model_validate(rule) for rule in self.entry["rules"]])

    @property
    def bounds(self) -> gate.Bounds:
        if self.changed:
            return replace(self._bounds, rules=[*self._bounds.rules, catalog.changed_rule(self.server_id)])
        return self._bounds


@dataclass
class Request:
    tool: Tool
    arguments: Json
    operation_id: str
    named: bool = False  # the caller chose the id, and may ask for the result again
    resent: bool = False  # an earlier daemon was given it, and may have sent it on
    progress: Progress | None = None
    approval_id: str | None = None  # that the caller believes it has
    patience: float | None = None  # how long to wait for a person; None for as long as it takes
    judged_as_changed: bool = field(default=False, init=False)
    _hash: str = field(default="", init=False)

    @property
    def about(self) -> Json:
        return {"serverId": self.tool.server_id, "tool": self.tool.entry["name"], "operationId": self.operation_id}

    def action_hash(self) -> str:
        tool = self.tool
        self._hash = self._hash or fingerprint(
            [tool.catalog_digest, tool.server_id, tool.entry["name"], self.arguments]
        )
        return self._hash

    def judge(self) -> gate.Verdict:
        self.judged_as_changed = self.tool.changed
        return gate.judge(catalog.action(self.tool.server_id, self.tool.entry, self.arguments), self.tool.bounds)
