"""Certifies that the JSON in a reply has the right form."""

import json
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from kvmemory.domain import inputs
from kvmemory.domain.errors import InputError
from kvmemory.domain.verdict import Identity, Verdict
from kvmemory.sandbox.workers import Unfinished, Workers
from kvmemory.text.code_blocks import blocks

from .refusals import too_long

_PASSED = "the JSON fits the schema; whether it is true was not checked"
# Standard formats that jsonschema passes unchecked if it lacks a package.
_FORMATS = """date-time time duration hostname idn-hostname uri uri-reference uri-template iri iri-reference
    json-pointer relative-json-pointer"""

# A pattern or uniqueItems can take very long on the wrong text.
_workers = Workers(f"{__name__}:first_error")


class Schema:
    """Passes a reply that is JSON of the right form, or holds exactly one block of it. NaN and repeated keys fail.

    `schema` is a JSON Schema as a dict, a pydantic model or a pydantic TypeAdapter. Feedback names the place and the
    broken rule, but no value from the schema.

    In a JSON Schema, `format` is enforced, and a standard format that jsonschema cannot check here is an error. A
    `$ref` must point inside the schema, as nothing is fetched. A pydantic model runs in the caller's process, and
    `timeout` does not apply to it.
    """

    def __init__(self, schema: object, *, timeout: float = 10) -> None:
        self._timeout = inputs.seconds("timeout", timeout)
        self._validate = getattr(schema, "model_validate_json", None) or getattr(schema, "validate_json", None)
        self._schema = None if self._validate else _checked(schema)
        identity = Identity.declare(self, Schema, "schema", "1", self._schema)
        # A model's validators are code, so it is run again on every replay.
        self.identity = replace(identity, settings=None) if self._validate else identity

    def __call__(self, task: str, solution: str) -> Verdict:
        if (refusal := too_long(solution)) is not None:
            return refusal
        texts = [each.text for each in blocks(solution) or [] if each.label in ("json", "", "whole")]
        try:
            if len(texts) != 1:
                raise ValueError("it must hold exactly one complete block of JSON")
            _load(texts[0])
        except (ValueError, RecursionError) as error:
            return Verdict(
                "fail", f"the reply is not JSON: {error}", f"The reply is not JSON: {error}.", form_only=True
            )
        try:
            found = (
                self._model_error(texts[0]) if self._validate else _workers.call(self._timeout, self._schema, texts[0])
            )
        except Unfinished as error:
            return Verdict("undecided", f"the check {error}")
        if found is None:
            return Verdict("pass", _PASSED, form_only=True)
        place, rule, message = (each.encode(errors="replace").decode()[:300] for each in found)
        # The message may quote a value that the schema expects, so the model hears only the rule.
        feedback = f"The JSON at {place} breaks the rule {rule}."
        return Verdict("fail", f"the JSON at {place} does not fit the schema: {message}", feedback, form_only=True)

    def _model_error(self, text: str) -> tuple[str, str, str] | None:
        from pydantic import ValidationError

        assert self._validate
        try:
            self._validate(text)
        except ValidationError as errors:
            error = errors.errors()[0]
            return ".".join(map(str, ("$", *error["loc"]))), error["type"], error["msg"]
        return None


def _load(text: str) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not a JSON number")

    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            raise ValueError("an object has the same key twice")
        return members

    return json.loads(text, parse_constant=refuse, object_pairs_hook=distinct)


def _checked(schema: object) -> Any:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    if not isinstance(schema, Mapping) or not schema:
        raise InputError(f"The schema is {reprlib.repr(schema)}. Give a JSON Schema as a dict, or a pydantic model.")
    try:
        plain = json.loads(inputs.text("The schema", json.dumps(dict(schema), allow_nan=False)))
        kind = jsonschema.validators.validator_for(plain)
        kind.check_schema(plain)
        root = specification_with(plain.get("$schema", ""), default=DRAFT202012).create_resource(plain)
        unchecked = [each for each in _FORMATS.split() if each not in kind.FORMAT_CHECKER.checkers]
        waiting = [(Registry[Any]().resolver_with_root(root), root)]
        while waiting:
            resolver, part = waiting.pop()
            if isinstance(part.contents, dict) and "$ref" in part.contents:
                resolver.lookup(part.contents["$ref"])
            if isinstance(part.contents, dict) and part.contents.get("format") in unchecked:
                raise InputError(f"The format {part.contents['format']} cannot be checked. Install jsonschema[format].")
            waiting += ((resolver.in_subresource(each), each) for each in part.subresources())
    except InputError:
        raise
    except Unresolvable as error:
        raise InputError(f"The schema refers to {error.ref}, which it does not hold. Put that in its $defs.") from None
    except (jsonschema.SchemaError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"The schema is not valid: {getattr(error, 'message', error)}. Correct it.") from None
    if not plain.keys() & kind.VALIDATORS.keys():
        raise InputError("The schema has no rule, so any JSON would pass. Add one, such as type or properties.")
    return plain


def first_error(schema: Any, text: str) -> tuple[str, str, str] | None:
    """Runs in a worker. The empty registry keeps jsonschema from fetching references."""
    import jsonschema
    from referencing import Registry

    def multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterator[Any]:
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):  # Not in floating point.
            yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")

    extend: Any = jsonschema.validators.extend
    kind = extend(jsonschema.validators.validator_for(schema), {"multipleOf": multiple_of})
    validator = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)
    if (error := jsonschema.exceptions.best_match(validator.iter_errors(_load(text)))) is None:
        return None
    is_harmless = error.validator in ("type", "required")
    return error.json_path, f"{error.validator}{f' ({error.validator_value})' if is_harmless else ''}", error.message
