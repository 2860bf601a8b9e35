"""Converts model values to JSON and back. Unlike a pickle, the JSON can name only registered classes."""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from enum import Enum
from types import ModuleType
from typing import Any

from pytest_cireplay.credentials import mask_tokens, remove_web_logins
from pytest_cireplay.model import ci, conditions, machine, plan, result


class Serializer:
    """Serializes the dataclasses and enums of the model, and those of `extra_modules`."""

    def __init__(self, *extra_modules: ModuleType) -> None:
        self.dataclasses: dict[str, Any] = {}
        # A type that JSON lacks is encoded as {tag: content}.
        self._decoders: dict[str, Callable[[Any], object]] = {
            "tuple": tuple,
            "mapping": dict,
            "datetime": datetime.fromisoformat,
            "date": date.fromisoformat,
        }
        for module in (ci, conditions, machine, plan, result, *extra_modules):
            for value in vars(module).values():
                if isinstance(value, type) and is_dataclass(value):
                    self.dataclasses[value.__name__] = value
                elif isinstance(value, type) and issubclass(value, Enum):
                    self._decoders[value.__name__] = value

    def dumps(self, value: object, *, include_secrets: bool = True) -> str:
        """Return `value` as JSON. Unless `include_secrets`, URL credentials and GitHub tokens are removed."""
        return json.dumps(_encode(value, include_secrets))

    def loads(self, text: str) -> Any:
        """Return the value that `dumps` encoded. Raises KeyError, TypeError or ValueError for other text."""
        return json.loads(text, object_hook=self._decode)

    def _decode(self, tagged: dict[str, Any]) -> object:
        [(tag, content)] = tagged.items()
        if tag in self.dataclasses:
            return self.dataclasses[tag](**content)
        return self._decoders[tag](content)


def _encode(value: Any, include_secrets: bool) -> object:
    if isinstance(value, Enum):
        return {type(value).__name__: value.value}
    if isinstance(value, str) and not include_secrets:
        return mask_tokens(remove_web_logins(value))
    if isinstance(value, list):
        return [_encode(item, include_secrets) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), include_secrets)}
    if isinstance(value, Mapping):  # As pairs, since its keys need not be strings.
        return {"mapping": _encode([list(pair) for pair in value.items()], include_secrets)}
    if isinstance(value, datetime):
        return {"datetime": value.isoformat()}
    if isinstance(value, date):
        return {"date": value.isoformat()}
    if is_dataclass(value):
        field_values = {field.name: getattr(value, field.name) for field in fields(value)}
        return {type(value).__name__: _encode(field_values, include_secrets)}
    return value
