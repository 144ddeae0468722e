"""GET /v1/openapi.json, under openapi-spec-validator and against real traffic."""

import re

from harness import ROOT
from http_kit import ADD, OPERATOR, PING, bearer, listed
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

POST = "#/paths/~1v1~1commands/post"
SCHEMA = "content/application~1json/schema"
KELVIN = {"type": "object", "properties": {"kelvin": {"type": "number"}}, "required": ["kelvin"]}


def fetch_valid(web, headers=None):
    document = web.get("/v1/openapi.json", headers).reply
    assert [str(error) for error in OpenAPIV31SpecValidator(document).iter_errors()] == []
    return document


def takes(document, request):
    return Draft202012Validator(document | {"$ref": f"{POST}/requestBody/{SCHEMA}"}).is_valid(request)


def announce(web, **schemas):
    commands = [{"name": name, "schema": schema} for name, schema in schemas.items()]
    web.client.read("work", plugin="oven", limit=0, commands=commands)


def test_the_document_takes_what_the_daemon_takes_and_describes_its_answers(web):
    document = fetch_valid(web)
    assert document["paths"].keys() >= {"/v1/commands", "/v1/changes"}
    responses = document["paths"]["/v1/commands"]["post"]["responses"]
    good = [ADD, PING, ADD | {"id": "a", "wait": "flow", "meta": {"by": "me"}}, ADD | {"expect": 0}]
    good += [{"command": "bus.get", "data": {"plugin": "kv", "key": "k"}}, {"command": "kv.delete", "key": "k"}]
    bad = [{}, ADD | {"data": {"amount": "one"}}, ADD | {"command": "kv.expire"}, {"command": "counter.reset"}]
    for request in good + bad:
        answer = web.post(request)
        assert takes(document, request) == (request in good) == (answer.status not in (400, 404)), request
        name = str(answer.status) if str(answer.status) in responses else "default"
        pointer = responses[name].get("$ref", f"{POST}/responses/{name}")
        Draft202012Validator(document | {"$ref": f"{pointer}/{SCHEMA}"}).validate(answer.reply)


def test_the_document_has_every_field_of_a_request(web):
    table = (ROOT / "proto-docs/README.md").read_text().partition("## Requests")[2].partition("\n## ")[0]
    fields = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", table, re.MULTILINE)))
    schemas = web.get("/v1/openapi.json").reply["components"]["schemas"]
    assert schemas["counter.add"]["properties"].keys() == set(fields)


def test_a_workers_commands_appear_once_it_announces_them(web):
    heat = {"command": "oven.heat", "key": "left", "data": {"kelvin": "hot"}}
    assert takes(fetch_valid(web), heat)
    announce(web, heat=KELVIN)
    document = fetch_valid(web)
    assert not takes(document, heat)
    assert takes(document, heat | {"data": {"kelvin": 450}})


def test_a_workers_own_references_do_not_break_the_document(web):
    nested = {"type": "object", "properties": {"to": {"$ref": "#/$defs/heat"}}, "$defs": {"heat": KELVIN}}
    announce(web, heat=nested)
    assert takes(fetch_valid(web), {"command": "oven.heat", "key": "left", "data": {"to": {"kelvin": 450}}})


def test_an_applications_document_is_valid_and_names_its_public_commands_and_the_token(new_gateway):
    web = new_gateway(OPERATOR + listed("till"), program="diner").up()
    document = fetch_valid(web, bearer("till"))
    for plugin in web.client.read("describe")["plugins"]:
        for command in plugin["commands"]:
            assert f"'{plugin['name']}.{command['name']}'" in str(document)
    assert "bearer" in [each.get("scheme") for each in document["components"]["securitySchemes"].values()]
