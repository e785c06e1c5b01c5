"""The reflector and the real client, against an HTTP server that pages, expires and breaks off."""

import asyncio
import json

import pytest
from aiohttp import web
from kubernetes.aio.client import ApiClient, Configuration

from condorpool_operator.kube import api as api_module
from condorpool_operator.kube import reflector
from condorpool_operator.kube.api import Api, ApiError
from condorpool_operator.kube.objects import Kind, name_of
from tests.collector.support import eventually
from tests.operator.cluster import later

GONE = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}}


def event(change, name, version):
    return {"type": change, "object": {"metadata": {"name": name, "resourceVersion": str(version)}}}


def page(version, *names, more=""):
    items = [{"metadata": {"name": name}} for name in names]
    return {"metadata": {"resourceVersion": str(version), "continue": more}, "items": items}


class Script:
    """Answers each request with the next answer: a page, a status, or a watch's lines."""

    def __init__(self):
        self.asked, self.reports, self.answers = [], [], asyncio.Queue()

    async def play(self, *answers):
        """Return the query of the request that follows these."""
        count = max(len(self.asked), 1) + len(answers)
        for answer in answers:
            self.answers.put_nowait(answer)
        await eventually(lambda: len(self.asked) == count)
        return self.asked[-1]

    async def answer(self, request):
        assert request.path == "/api/v1/namespaces/science/pods"
        self.asked.append(dict(request.query))
        match await self.answers.get():
            case int(status):
                return web.json_response({"message": "the test says no"}, status=status)
            case dict(body):
                return web.json_response(body)
            case lines:
                await (stream := web.StreamResponse()).prepare(request)
                for line in lines:
                    if line is None:
                        request.transport.close()
                    else:
                        text = line if isinstance(line, str) else json.dumps(line) + "\n"
                        await stream.write(text.encode())
                return stream


@pytest.fixture
async def script(monkeypatch):
    monkeypatch.setattr(reflector.Backoff, "next", lambda _: 0)
    script = Script()
    server = web.Server(script.answer, handler_cancellation=True)
    await (runner := web.ServerRunner(server)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with ApiClient(Configuration(f"http://127.0.0.1:{runner.addresses[0][1]}")) as client:
        script.reflector = reflector.Reflector(
            Api(client),
            Kind.POD,
            name_of,
            lambda found, version: script.reports.append((list(found.values()), version)),
            lambda body, deleted: script.reports.append((name_of(body), deleted)),
            "science",
            {"labelSelector": "pool=demo"},
        )
        running = asyncio.create_task(script.reflector.run())
        yield script
        running.cancel()
        await asyncio.wait([running])
    await runner.cleanup()


async def test_only_a_whole_list_is_reported_and_the_watch_starts_at_its_version(script):
    asked = await script.play(page(7, "a", "b", more="x+/="), page(7, more="second"))
    assert (script.reports, script.reflector.has_listed()) == ([], False)
    assert script.asked[1]["continue"] == "x+/="
    assert asked == {"limit": "200", "continue": "second", "labelSelector": "pool=demo"}
    asked = await script.play(page(7, "c"))
    assert (script.reports, script.reflector.has_listed()) == ([(["a", "b", "c"], 7)], True)
    wanted = {"watch": "true", "resourceVersion": "7", "labelSelector": "pool=demo"}
    assert asked.items() >= wanted.items()


@pytest.mark.parametrize("failure", [410, 500, ["<html>"], ['{"items": [', None]])
async def test_a_list_that_fails_midway_starts_again_and_keeps_nothing(script, failure):
    assert "continue" not in await script.play(page(7, "gone", more="next"), failure)
    await script.play(page(9, "a", more="next"), page(9, "b"))
    assert script.reports == [(["a", "b"], 9)]


@pytest.mark.parametrize("end", [[], [None], ['{"type": "ADDED", "obj']], ids=str)
async def test_a_watch_that_ends_resumes_after_its_last_event_or_bookmark(script, end):
    changes = [event("MODIFIED", "a", 8), event("DELETED", "a", 9), event("BOOKMARK", "", 20)]
    await script.play(page(7, "a"), changes)
    assert (await script.play(end, 429))["resourceVersion"] == "20"
    assert script.reports == [(["a"], 7), ("a", False), ("a", True)]


async def test_a_watch_on_a_dead_connection_is_made_again(script, monkeypatch):
    monkeypatch.setattr(api_module, "WATCH_SECONDS", 0.01 - api_module.TIMEOUT)
    script.answers.put_nowait(page(7, "a"))
    await eventually(lambda: len(script.asked) > 2)
    assert {each["resourceVersion"] for each in script.asked[1:]} == {"7"}


@pytest.mark.parametrize("expiry", [[GONE], 410, 504, [{"type": "ADDED", "object": {}}]], ids=str)
async def test_what_was_deleted_in_a_gap_is_not_in_the_next_list(script, expiry):
    assert "watch" not in await script.play(page(7, "a", "b"), expiry)
    assert (await script.play(page(30, "b")))["resourceVersion"] == "30"
    assert script.reports == [(["a", "b"], 7), (["b"], 30)]


async def test_a_refusal_or_a_long_gap_is_an_error_until_it_is_over(script, caplog):
    await script.play(403, 403)
    with pytest.raises(ApiError, match="cannot watch the pods in science: the test says no"):
        script.reflector.has_listed()
    assert len(caplog.records) == 1
    await script.play(page(7, "a"), 429)
    assert script.reflector.has_listed()
    with later(reflector.MAX_GAP + 1), pytest.raises(ApiError):
        script.reflector.has_listed()
    await script.play([])
    with later(reflector.MAX_GAP + 1):
        assert script.reflector.has_listed()


async def test_a_healthy_watch_is_followed_by_a_list_now_and_then(script, monkeypatch):
    monkeypatch.setattr(reflector, "RELIST", 0)
    await script.play(page(7, "a"), [], page(3, "b"))
    assert script.reports == [(["a"], 7), (["b"], 3)]
