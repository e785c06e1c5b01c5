"""A pydantic model as the structural schema that a CRD needs: no references, unions or nulls."""

from pydantic import BaseModel

from condorpool_operator.kube.objects import Object

_UNSUPPORTED = ("propertyNames", "title")


def structural(model: type[BaseModel]) -> Object:
    schema = model.model_json_schema()
    return _inline(schema, schema.pop("$defs"))


def _inline(node: Object, definitions: Object) -> Object:
    node = dict(node)
    if choices := node.pop("anyOf", None):
        (present,) = (choice for choice in choices if choice.get("type") != "null")
        node = present | node
    if reference := node.pop("$ref", None):
        node = definitions[reference.rpartition("/")[2]] | node
    if patterns := node.pop("patternProperties", None):
        (node["additionalProperties"],) = patterns.values()
    if "properties" in node:
        node["properties"] = {
            name: _inline(field, definitions) for name, field in node["properties"].items()
        }
        node.pop("additionalProperties", None)
        if node.get("default"):
            node["default"] = {}  # the API server then fills in each field's own default
    elif node.get("default") in ([], {}):
        del node["default"]
    for key in ("items", "additionalProperties"):
        if key in node:
            node[key] = _inline(node[key], definitions)
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    return {key: item for key, item in node.items() if item is not None and key not in _UNSUPPORTED}
