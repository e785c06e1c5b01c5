"""The files that are made from the models: `python -m condorpool_operator.generate`."""

from condorpool_operator.generate.crd import crd_text
from condorpool_operator.generate.reference import reference_text


def generated_files() -> dict[str, str]:
    return {"crds/condorpools.yaml": crd_text(), "docs/reference/condorpool.md": reference_text()}
