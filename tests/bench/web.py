"""The web page, in Chromium."""

import shutil
import statistics
import sys
import time

from tests.bench.timing import Row, in_turns
from tests.support.programs import PATH
from tests.web.browser import DESKTOP, chromium, sign_in_link
from tests.web.filling import add_events, add_jobs

# Resolves to the time of the first frame that has the element, counted from the start of the navigation.
PAINTED = """(selector) => new Promise((resolve) => {
    const afterPaint = () => setTimeout(() => resolve(performance.now()));
    const look = () => (document.querySelector(selector) ? afterPaint() : requestAnimationFrame(look));
    requestAnimationFrame(look);
})"""
# Each line of the job is the time at which it was written.
DELAYS = """(count) => new Promise((resolve) => {
    const delays = [];
    new MutationObserver(() => {
        const written = 1000 * [...document.querySelectorAll(".output pre")].at(-1)?.textContent.split("\\n").at(-1);
        const note = () => written && delays.push(Date.now() - written) === count && resolve(delays);
        requestAnimationFrame(() => setTimeout(note));
    }).observe(document.querySelector(".events"), { childList: true });
})"""
STAMPS = "while :; do date +%s.%N; sleep 0.2; done"


def _first_view(page, address, selector):
    page.goto("about:blank")
    page.goto(address, wait_until="commit")
    return page.evaluate(PAINTED, selector)


def _p95(values):
    return statistics.quantiles(values, n=20)[-1]


def _event_delay(machine, page, url):
    job_id = machine.start(STAMPS)
    _first_view(page, f"{url}/jobs/{job_id}", ".output")
    on_screen, followed = page.evaluate(DELAYS, 60), []
    page.goto("about:blank")
    for event in machine.api.events(job_id, follow=True, last=0):
        followed.append((time.time() - float(event["text"].split()[-1])) * 1000)
        if len(followed) == 60:
            break
    machine.cli("cancel", job_id)
    return Row("an agent's line to the screen (p95)", _p95(on_screen), "to a follower", _p95(followed), "200 ms")


def _long_and_large(machine, page, url):
    short = machine.run("echo hello | tee small.py")["id"]
    long = machine.run("seq -f 'value_%.0f = \"some text that fills a line\"' 250000 > large.py")["id"]
    add_events(machine, long, 100_000)
    for tab, selector, measure, usual in (
        ("", ".output", "a job's view with 100,000 events", "with a dozen"),
        ("/diff", ".diff", "the first lines of a 10 MB diff", "of one line"),
    ):
        views = {job_id: f"{url}/jobs/{job_id}{tab}" for job_id in (short, long)}
        took = in_turns({name: lambda at=at, of=selector: _first_view(page, at, of) for name, at in views.items()}, 5)
        yield Row(measure, took[long], usual, took[short])


def web_page(machine):
    """Last, since it leaves 100,000 jobs behind."""
    if not shutil.which("chromium", path=PATH):
        print("Chromium is not installed, so the web page is left out.", file=sys.stderr)
        return
    job_id, link = machine.run("echo hello")["id"], sign_in_link(machine)
    url = link.partition("/sign-in")[0]
    with chromium(machine.user_home) as browser:
        page = browser.new_page(viewport=DESKTOP)
        page.goto(link)
        tools = page.context.new_cdp_session(page)

        def uncached():
            tools.send("Network.clearBrowserCache")
            return _first_view(page, url, ".card")

        def search():
            return _first_view(page, f"{url}/?q=no-such-word", ".empty")

        def views():
            cached = in_turns({"cached": lambda: _first_view(page, url, ".card")}, 9)
            return cached | in_turns({"uncached": uncached}, 9)

        add_jobs(machine, job_id, range(100))
        few, short_search = views(), in_turns({"search": search}, 3)["search"]
        add_jobs(machine, job_id, range(100, 100_000))
        many = views()
        yield Row("the page's first view with 100,000 jobs", many["cached"], "with 100", few["cached"], "300 ms")
        yield Row("the same with an empty browser cache", many["uncached"], "with 100", few["uncached"], "300 ms")
        yield Row("a search of 100,000 jobs that finds none", search(), "of 100", short_search)
        yield _event_delay(machine, page, url)
        yield from _long_and_large(machine, page, url)
