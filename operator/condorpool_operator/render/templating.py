"""Jinja2 templates of YAML in which every `{{ value }}` is one whole YAML value.

So users' text stays text, whatever it holds.
"""

import json
import re
from functools import lru_cache

import jinja2
import yaml

from condorpool_operator import names
from condorpool_operator.kube.objects import Object

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def _as_yaml(value: object) -> str:
    # JSON is YAML, but for characters beyond ASCII, which only YAML's own escape keeps intact.
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[^ -~]", lambda found: f"\\U{ord(found[0]):08x}", text)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    finalize=_as_yaml,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def render(template: str, **values: object) -> Object:
    """The manifest is shared with other callers, and must not be changed."""
    return _parse(_TEMPLATES.get_template(f"{template}.yaml.j2").render(names=names, **values))


@lru_cache(maxsize=4096)
def _parse(text: str) -> Object:
    manifest: Object = yaml.load(text, _Loader)
    return manifest
