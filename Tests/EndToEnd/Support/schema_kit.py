"""Reads the schemas in proto-docs, and checks values against them."""

import json
from functools import cache, reduce

from harness import ROOT
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

DOCS = ROOT / "proto-docs"
OVEN = '[workers.oven]\ncommands = ["heat", "unlock"]\nsecret = ["unlock"]\n[retry]\nattempts = 1'
ADD = {"command": "counter.add", "key": "k", "data": {"amount": 1}}
PLAN = ADD | {"name": "n", "after_ms": 3_600_000}


@cache
def document(file):
    return json.loads((DOCS / file).read_text())


def resolve(reference, base=None):
    """The schema with its references inlined and its objects closed, so that an undocumented field is a failure."""
    file, _, pointer = reference.partition("#")
    file = file or base

    def expand(node):
        if isinstance(node, list):
            return [expand(item) for item in node]
        if not isinstance(node, dict):
            return node
        schema = {name: expand(value) for name, value in node.items() if name not in ("$ref", "$defs", "$schema")}
        if "$ref" in node:
            schema["allOf"] = [resolve(node["$ref"], file)]
        if node.get("type") == "object" and "properties" in node:
            schema.setdefault("additionalProperties", False)
        return schema

    return expand(reduce(dict.get, pointer.split("/")[1:], document(file)))


@cache
def validator(reference):
    return Draft202012Validator(resolve(reference))


def assert_fits(reference, value):
    error = best_match(validator(reference).iter_errors(value))
    assert not error, f"{error.json_path}: {error.message}\n{value}"
