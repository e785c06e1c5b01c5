import pytest

from tests.dashboard.browser import chromium


@pytest.fixture(scope="module")
def browser():
    """Playwright runs an event loop while it lasts, so it must end before asyncio's tests."""
    with chromium() as browser:
        yield browser
