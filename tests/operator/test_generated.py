from pathlib import Path

import pytest

from condorpool_operator.generate import generated_files

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", generated_files())
def test_generated_files_are_current(path):
    assert (ROOT / path).read_text() == generated_files()[path], "run `make generate`"
