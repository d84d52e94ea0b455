"""Input models: how they are checked, how a mistake is explained, and the flat schemas that clients are shown."""

import json
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from vk_schemas import Refusal, limits
from vk_schemas.text import clip, one_line
from vk_schemas.values import Json

_SHOWN = ("type", "enum", "description", "default")


class Arguments(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, strict=True, extra="forbid", frozen=True, defer_build=True)


A = TypeVar("A", bound=BaseModel)


def has_text(value: str) -> str:
    if not value.strip():
        raise ValueError("it is empty")
    return value


def _has_no_nul(value: str) -> str:
    if "\0" in value:
        raise ValueError("it contains a NUL character")
    return value


def _is_storable(value: Json) -> Json:
    try:
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        raise ValueError("it holds a lone surrogate, NaN or an infinity, or is nested too deeply") from None
    return value


Document = Annotated[Json, AfterValidator(_is_storable)]
Name = Annotated[str, Field(max_length=limits.LABEL_CHARS), AfterValidator(_has_no_nul)]
Title = Annotated[str, Field(max_length=limits.TITLE_CHARS), AfterValidator(has_text)]
PathText = Annotated[str, Field(min_length=1, max_length=limits.PATH_CHARS), AfterValidator(_has_no_nul)]
Word = Annotated[str, Field(max_length=limits.COMMAND_CHARS), AfterValidator(_has_no_nul)]
CommandLine = Annotated[Word, AfterValidator(has_text)]
Label = Annotated[Name, AfterValidator(has_text)]
Remark = Annotated[str, Field(max_length=limits.COMMENT_CHARS), AfterValidator(has_text)]
Cursor = Annotated[str, Field(pattern=r"^[0-9]{1,18}$")]
Count = Annotated[int, Field(ge=0, lt=2**62)]
PageSize = Annotated[int, Field(ge=1, le=limits.PAGE_ROWS)]
Seconds = Annotated[float, Field(ge=0, le=limits.WAIT_SECONDS)]


class OnTask(Arguments):
    id: Name


class Lenient(Arguments):
    """Veritas Kanban's clients may send more than a tool takes. They are told, not refused."""

    model_config = ConfigDict(extra="allow")


class OnItem(Lenient):
    id: Name


def given(args: BaseModel, *fields: str) -> Json:
    """Those of these arguments that are set, under the names that clients use."""
    known = type(args).__pydantic_fields__
    return {known[name].alias or name: value for name in fields if (value := getattr(args, name)) is not None}


def parse(model: type[A], operation: str, values: object) -> A:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = [_explain(model, problem) for problem in error.errors(include_url=False)[:3]]
        raise Refusal(f"Invalid arguments for {operation}: {'; '.join(problems)}.") from None


def names(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _explain(model: type[BaseModel], problem: ErrorDetails) -> str:
    where = one_line(clip(".".join(map(str, problem["loc"])), 60))
    match problem["type"]:
        case "missing":
            return f"`{where}` is required"
        case "extra_forbidden" if len(problem["loc"]) > 1:
            return f"`{where}` is unknown"
        case "extra_forbidden":
            return f"`{where}` is unknown (it takes {', '.join(names(model)) or 'no arguments'})"
        case "model_type" if not where:
            return "they must be a JSON object"
    message = problem["msg"].removeprefix("Value error, ")
    return f"`{where}`: " * bool(where) + f"{message[0].lower()}{message[1:]}"


def flat_schema(model: type[Arguments]) -> Json:
    """No `$ref`, `anyOf` or type arrays, which some clients reject, and nothing that only costs tokens."""
    schema = model.model_json_schema()
    properties = {name: _flatten(field) for name, field in schema["properties"].items()}
    return {
        "type": "object",
        "properties": properties,
        **({"required": schema["required"]} if "required" in schema else {}),
    }


def _flatten(field: dict[str, Any]) -> Json:
    field = {**field, **next((option for option in field.get("anyOf", []) if option["type"] != "null"), {})}
    flat = {key: field[key] for key in _SHOWN if field.get(key)}
    return {**flat, "items": _flatten(field["items"])} if "items" in field else flat
