"""The reference page of CondorPool: a table of fields for each top-level part."""

import json
from collections.abc import Iterator

from condorpool.spec.units import SHOWN_AS
from condorpool_operator.generate.crd import pool_schema
from condorpool_operator.kube.objects import Object

_INTRODUCTION = """\
<!-- Generated from the models by `make generate`. Do not edit. -->
# The CondorPool resource

```yaml
apiVersion: condorpool.dev/v1alpha1
kind: CondorPool
metadata: {name: demo}
spec: {}   # a working pool; `kubectl explain condorpool.spec` shows this page's fields too
```

A *quantity* is written as in a pod: `4`, `500m`, `2Gi`. A *duration* is `90s`, `1h30m`, `7d`, or a
number of seconds. A knob's *value* is text, a number or a boolean.
"""
_HEADER = "| Field | Type | Default | Meaning |\n|---|---|---|---|"


def reference_text() -> str:
    parts = pool_schema()["properties"]
    spec = parts["spec"]["properties"]
    plain = {name: field for name, field in spec.items() if not _inner(field)[1]}
    sections = [_section("spec", parts["spec"], plain)]
    for name, field in spec.items():
        step, fields = _inner(field)
        if fields:
            sections.append(_section(f"spec.{name}{step}", field, fields))
    sections.append(_section("status", parts["status"], parts["status"]["properties"]))
    return "\n".join([_INTRODUCTION, *sections])


def _section(path: str, node: Object, fields: Object) -> str:
    default = f" The default is {_default(node)}." if _default(node) else ""
    rows = "\n".join(_rows(fields))
    return f"## `{path}`\n\n{node['description']}{default}\n\n{_HEADER}\n{rows}\n"


def _rows(fields: Object, prefix: str = "") -> Iterator[str]:
    for name, field in fields.items():
        yield f"| `{prefix}{name}` | {_type(field)} | {_default(field)} | {field['description']} |"
        step, inner = _inner(field)
        yield from _rows(inner, f"{prefix}{name}{step}.")


def _inner(node: Object) -> tuple[str, Object]:
    """The fields inside a node, and the step of the path that leads to them."""
    if "items" in node:
        return "[]", node["items"].get("properties", {})
    if "additionalProperties" in node:
        return ".NAME", node["additionalProperties"].get("properties", {})
    return "", node.get("properties", {})


def _type(node: Object) -> str:
    if "enum" in node:
        return ", ".join(f"`{choice}`" for choice in node["enum"] if choice)
    if "items" in node:
        return f"list of {_type(node['items'])}"
    if "additionalProperties" in node:
        return f"map of {_type(node['additionalProperties'])}"
    return str(node.get(SHOWN_AS) or node["type"])


def _default(node: Object) -> str:
    default = node.get("default", {})
    if default == {}:
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"
