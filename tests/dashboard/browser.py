"""The dashboard in a real Chromium, which may talk to nothing else, and may complain of nothing."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

from playwright.sync_api import expect, sync_playwright

from tests.harness import DEADLINE
from tests.prerequisites import require

WIDE, PHONE = {"width": 1280, "height": 900}, {"width": 360, "height": 740}
_OFFLINE = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)

# Each text whose contrast is below WCAG's 4.5 to 1, and each element that hides some of its text.
_FLAWS = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const light = (colours) => {
    for (const colour of colours) Object.assign(pen, { fillStyle: colour }).fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const flaws = [], root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) flaws.push("the page is wider than the window");
  for (const each of document.body.querySelectorAll("*")) {
    const style = getComputedStyle(each), name = `${each.tagName} ${each.textContent.slice(0, 40)}`;
    if (!each.textContent.trim() || !each.checkVisibility()) continue;
    const isCut = each.scrollWidth > each.clientWidth + 1;
    if (isCut && each.matches("section, td, pre")) flaws.push(`too wide: ${name}`);
    if (![...each.childNodes].some((node) => node.data?.trim())) continue;
    const behind = [];
    for (let at = each; at; at = at.parentElement) {
      behind.unshift(getComputedStyle(at).backgroundColor);
    }
    const box = each.previousElementSibling;
    if (box?.tagName === "rect") behind.push(getComputedStyle(box).fill);
    const ink = each.tagName === "text" ? style.fill : style.color;
    const ratio = light(["white", ...behind]) / light([ink]);
    if (Math.max(ratio, 1 / ratio) < 4.5) flaws.push(`contrast of ${ratio}: ${name}`);
  }
  return flaws;
}"""


class Url(str):
    """The address of a dashboard, with the `pid` of its command."""


@contextmanager
def serving(*command, **options):
    """Runs the dashboard command, and yields its address."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **options) as server:
        try:
            url = Url(server.stdout.readline().strip())
            url.pid = server.pid
            yield url
        finally:
            server.terminate()
            errors = server.communicate(timeout=DEADLINE)[1]
            assert "Traceback" not in errors and server.returncode == 0, errors


def serving_local(pool, user="ann"):
    env = pool.env | {"CONDORPOOL_POOL": str(pool.profile(user))}
    return serving("condorpool", "dashboard", env=env)


def ask(url, route):
    with build_opener(ProxyHandler({})).open(url + route, timeout=DEADLINE) as answer:
        return json.load(answer)


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    require(path, "Chromium")
    expect.set_options(timeout=1000 * DEADLINE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_OFFLINE)


@contextmanager
def opened(browser, url, view=""):
    """A new window that shows this view. Its console must stay empty."""
    with browser.new_context(viewport=WIDE, base_url=str(url)) as context:
        page, complaints, requests = context.new_page(), [], []
        page.set_default_timeout(1000 * DEADLINE)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url + view)
        try:
            yield page
        finally:
            assert not complaints, complaints[0]
        assert all(request.startswith(url) for request in requests)


def flaws(page):
    """Of what the page shows now, wide and on a phone, light and dark."""
    found = []
    for size, scheme in ((PHONE, "dark"), (WIDE, "light")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        found += (f"{size['width']} px, {scheme}: {flaw}" for flaw in page.evaluate(_FLAWS))
    return found


def rows(page, part="jobs", text=None):
    return page.locator(f"#{part} tbody tr", has_text=text)


def ids(page):
    """The first cell of each row of the job list."""
    return page.locator("#jobs tbody td:first-child")


def tile(page, title):
    return page.locator("#figures > div", has_text=title).locator("dd")
