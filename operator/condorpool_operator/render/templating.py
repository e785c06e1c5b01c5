"""Jinja2 templates of YAML in which every `{{ value }}` is one whole YAML value.

So users' text stays text, whatever it holds.
"""

from functools import lru_cache

import jinja2
import yaml

from condorpool_operator import names
from condorpool_operator.kube.objects import Object, as_yaml

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    finalize=as_yaml,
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
