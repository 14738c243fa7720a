"""The page's flows, in Chromium, on a stack of their own."""

import re

import psutil
import pytest
from playwright.sync_api import expect

from coding_jobs.testing import Ask, Call, Hold, Run, Say, ScriptedModel
from tests.support.machine import Machine
from tests.support.programs import need
from tests.support.waiting import until
from tests.web.browser import DESKTOP, PHONE, chromium, sign_in_link
from tests.web.filling import add_events

MARKUP = "<img src=x onerror=alert(1)><script>alert(1)</script>"
SETTINGS = 'max_concurrent = 4\nagents.claude-code.expose_tools = ["delegate"]\n'
UNLABELLED = """() => [...document.querySelectorAll("a, button, input, select, textarea, meter")]
    .filter((e) => e.checkVisibility() && !(e.ariaLabel || e.labels?.length || e.textContent.trim()))
    .map((e) => e.outerHTML)"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def stack(playground):
    need("chromium")
    with ScriptedModel() as model:
        machine = Machine(playground, model)
        machine.configure(SETTINGS)
        try:
            with chromium(machine.user_home) as browser:
                context = browser.new_context(viewport=DESKTOP, reduced_motion="reduce")
                context.set_default_timeout(60_000)
                link = sign_in_link(machine)
                machine.url = link.partition("/sign-in")[0]
                assert context.request.get(link).ok
                yield machine, context
        finally:
            machine.shut_down()


@pytest.fixture
def machine(stack, request):
    machine = stack[0]
    machine.repo = machine.make_repo(request.node.name[5:25])
    yield machine
    machine.cancel_everything()


@pytest.fixture
def page(stack):
    """Fails its test on a script's error, a breach of the policy, or a request to another address."""
    (machine, context), faults = stack, []
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("request", lambda request: request.url.startswith(machine.url) or faults.append(request.url))
    yield page
    page.close()
    assert faults == []


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def card(page, name):
    return page.get_by_role("article", name=name, exact=True)


def job_shown(machine, page):
    return machine.show(page.url.rpartition("/")[2])


def test_a_job_is_started_read_and_merged(machine, page):
    machine.commit({".coding-jobs.toml": 'verify = "test -f app.py && echo checked"\n', "app.py": "value = 1\n"})
    machine.git("branch", "side")
    machine.commit({"later.txt": "later\n"})
    page.goto(machine.url)
    expect(page.get_by_role("button", name="New job")).to_be_visible()
    page.keyboard.press("n")
    form = page.get_by_role("dialog", name="New job")
    odd_name = MARKUP.replace("/", "")
    form.get_by_label("Task").fill(f"echo 'value = \"{MARKUP}\"' | tee app.py '{odd_name}'")
    form.get_by_label("Repository").fill(str(machine.folder))
    form.get_by_label("Agent").select_option("sh")
    press(form, "Start the job")
    expect(form.get_by_role("alert")).to_contain_text("git repository")
    assert page.evaluate(UNLABELLED) == []
    form.get_by_label("Repository").fill(str(machine.repo))
    form.get_by_label("Start from").fill("side")
    form.get_by_label("Task").press("Control+Enter")

    transcript = page.get_by_role("log", name="Transcript")
    expect(transcript.locator(".output")).to_have_text(re.compile(re.escape(MARKUP)))
    expect(page.locator(".job-head")).to_contain_text(re.compile("succeeded.*verified"))
    job = job_shown(machine, page)
    assert job["base"] == machine.git("rev-parse", "side")
    expect(transcript.locator(".result")).to_be_hidden()
    transcript.locator("summary").click()
    expect(transcript.locator(".result")).to_have_text("checked")
    page.get_by_role("link", name="Events").click()
    expect(page.get_by_role("log", name="Raw events")).to_contain_text('"data":{"phase":"verify"}')
    page.get_by_role("link", name="Changes").click()
    expect(page.locator(".file .path")).to_have_text([odd_name, "app.py"])
    changed = page.get_by_role("table", name="Changes to app.py")
    expect(changed.locator(".removed .code")).to_have_text("value = 1")
    expect(changed.locator(".added .syntax-string")).to_contain_text([MARKUP])

    page.locator(".job-head").get_by_role("link", name="Review").click()
    row = page.get_by_role("row").filter(has_text=job["id"])
    row.get_by_role("button", name="Merge").click()
    press(page.get_by_role("dialog"), "Merge")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(f"checked.*{job['id']} merged into side", re.S))
    assert MARKUP in machine.git("show", "side:app.py")
    press(page, "Done")
    expect(row).to_have_count(0)
    assert page.locator("main img, main script").count() == 0

    page.get_by_role("link", name="Worktrees").click()
    press(page, f"Restore {job['worktree_id']}")
    press(page, "Done")
    assert (machine.home.worktrees / job["worktree_id"] / "app.py").exists()
    press(page, f"Remove {job['worktree_id']}")
    press(page.get_by_role("dialog"), "Remove")
    expect(page.get_by_role("dialog")).to_contain_text("is removed")
    assert not (machine.home.worktrees / job["worktree_id"]).exists()


def test_a_merge_is_of_the_commit_that_was_shown_and_asks_about_a_job_that_failed(machine, page):
    machine.commit({"tool": "run\n", "dos": "text\n"})
    job = machine.run(r"chmod +x tool; ln -s tool link; printf 'text\r\n' > dos; false", status="failed")
    page.goto(f"{machine.url}/jobs/{job['id']}/diff")
    expect(page.locator(".file .tag")).to_have_text(["added", "symlink", "mode 644 → 755"])
    expect(page.get_by_role("table", name="Changes to dos").locator(".added .code")).to_have_text("text␍")

    page.goto(f"{machine.url}/review")
    row, dialog = page.get_by_role("row").filter(has_text=job["id"]), page.get_by_role("dialog")
    row.get_by_role("button", name="Merge").click()
    expect(dialog).to_contain_text(job["commit"][:10])
    machine.resume(job["id"], "touch unseen; false", status="failed")
    press(dialog, "Merge")
    expect(dialog).to_contain_text("not the commit that was shown")
    press(page, "Done")
    row = page.get_by_role("row").filter(has_text=machine.api.worktree(job["id"])["id"])
    row.get_by_role("button", name="Merge").click()
    press(dialog, "Merge")
    expect(dialog).to_contain_text("did not succeed")
    assert not (machine.repo / "link").exists()
    press(dialog, "Merge anyway")
    expect(dialog).to_contain_text("merged into main")


def test_the_header_says_verified_only_of_the_files_that_were_checked(machine, page):
    job = machine.run("echo right > a", "--verify", "grep right a")
    page.goto(f"{machine.url}/jobs/{job['id']}")
    verdict = page.locator(".job-head .verdict")
    expect(verdict).to_contain_text(f"verified at {job['commit'][:7]}")
    (machine.home.worktree(job["worktree_id"]) / "a").write_text("right too\n")
    page.reload()
    expect(verdict).to_have_text("not verified")
    press(page, "Verify")
    expect(page.get_by_role("dialog")).to_contain_text("is verified")
    expect(verdict).to_contain_text(f"verified at {machine.git('rev-parse', job['branch'])[:7]}")
    machine.resume(job["id"], "echo right at last > a")
    expect(verdict).to_have_text("has a follow-up")


def test_resolve_says_which_picks_land_first_and_keeps_the_chosen_branch(machine, page):
    need("claude", "bwrap")
    machine.git("branch", "release")
    machine.model.script(Run("echo second > README.md"), Say("Done."), Run("echo both > README.md"), Say("Done."))
    machine.run("echo first > README.md", "--name", "The first")
    second = machine.run("The second", agent="claude-code")
    page.goto(f"{machine.url}/review")
    for name in ("The first", "The second"):
        page.get_by_label(f"Pick {name}").check()
    press(page, "Merge 2 picked")
    (dialog := page.get_by_role("dialog")).get_by_label("Into branch").fill("release")
    press(dialog, "Merge")
    press(dialog, "Have the agent resolve it")
    expect(dialog).to_contain_text("this merges “The first” now")
    assert machine.git("show", "release:README.md") == "hello"
    press(dialog, "Merge 1 result and resolve")
    expect(dialog).to_contain_text("The agent is resolving it")
    machine.cli("merge", machine.wait(machine.api.worktree(second["id"])["id"])["id"])
    assert [machine.git("show", f"{branch}:README.md") for branch in ("release", "main")] == ["both", "hello"]


def test_an_agent_is_answered_steered_and_asked_to_resolve(machine, page):
    need("claude", "bwrap")
    model, hold = machine.model, Hold()
    survey = Call("Agent", {"description": "survey", "prompt": "Look", "run_in_background": False})
    answer = f"**Done.** {MARKUP} ![pixel](http://localhost:9/p.png) [run](javascript:alert(1)) [in](/sign-out)"
    write, denied = Run("python3 -c 'print(1)' > README.md"), Run("python3 -c 'print(2)'")
    steps = [Ask("Which one?", ("Red", "Blue")), write, denied, survey, Run("echo looked"), Say("Seen."), hold]
    model.script(*steps, Say("One moment."), Say(answer))
    page.goto(machine.url)
    job_id = machine.start("Paint it", "--ask", agent="claude-code", env=machine.without_sandbox())
    machine.run("true", "--name", "A newer one")
    waiting = page.get_by_role("region", name="Needs you")
    expect(waiting).to_contain_text("Which one?")
    expect(page.get_by_role("article").first).to_have_accessible_name("Paint it")
    expect(page).to_have_title(re.compile(r"^\(1\) "))
    press(waiting, "Blue")
    press(waiting, "Approve")
    expect(waiting).to_contain_text("print(2)")
    page.get_by_role("link", name="Paint it").click()
    page.get_by_label("Reason for denying").fill("Once is enough")
    press(page, "Deny")

    expect(page.get_by_role("log", name="Transcript")).to_contain_text("echo looked")
    until(lambda: (machine.show(job_id)["request"] or {}).get("title") == "$ echo looked")
    machine.cli("approve", job_id)

    transcript = page.get_by_role("log", name="Transcript")
    expect(transcript.locator(".by-subagent summary")).to_have_text("survey$ echo looked")
    until(hold.reached.is_set)
    assert all(text in model.requests[-1].text for text in ("Blue", "Once is enough"))
    page.get_by_label("Steer the agent").fill("Make it matt")
    press(page, "Steer")
    expect(transcript.locator(".steer .pill")).to_have_text("not yet delivered")
    hold.release.set()
    expect(transcript.locator(".steer .pill")).to_have_text("delivered")
    message = transcript.locator(".markdown").last
    expect(message.locator("strong")).to_have_text("Done.")
    expect(message).to_contain_text(MARKUP)
    expect(message.locator("a, img, script")).to_have_text(["[image: pixel]"])
    expect(page.locator(".job-head")).to_contain_text(re.compile(r"succeeded.*\$0\.\d\d"))

    machine.commit({"README.md": "theirs\n"})
    model.script(Run("echo both > README.md"), Say("Resolved."))
    page.goto(f"{machine.url}/review")
    row = page.get_by_role("row").filter(has_text=job_id)
    expect(row).to_contain_text("conflicts with main in README.md")
    row.get_by_role("button", name="Resolve").click()
    press(page.get_by_role("dialog"), "Resolve")
    page.get_by_role("dialog").get_by_role("link").click()
    expect(page.locator(".job-head")).to_contain_text(re.compile("succeeded.*Resolve: Paint it"))
    assert machine.committed(job_shown(machine, page), "README.md") == "both"


def test_the_list_groups_filters_searches_and_pages(machine, page):
    need("claude", "bwrap")
    machine.model.script(Call("mcp__coding_job__delegate", {"task": "The child's part", "agent": "confined"}))
    page.goto(machine.url)
    parent = machine.start("The whole", agent="claude-code")
    machine.start("echo at work; sleep 600", "--best-of", "2", "--name", "Rivals")
    expect(card(page, "The whole").get_by_role("group", name="Child jobs")).to_contain_text("The child's part")
    rivals = page.get_by_role("group", name="Best of 2").get_by_role("article")
    expect(rivals.locator(".line")).to_have_text(["at work", "at work"])
    first, second = (each.bounding_box() for each in rivals.all())
    assert first["y"] == second["y"] and first["x"] < second["x"]
    machine.wait(parent)

    blocker = next(machine.api.jobs(["running"]))["id"]
    prompts = "".join(f"echo Größe {number}\n" for number in range(35))
    machine.cli("batch", "-", "--agent", "sh", "--after", blocker, input=prompts)
    page.get_by_role("link", name="Show all 35").click()
    expect(page.get_by_role("article")).to_have_count(30)
    expect(card(page, "echo Größe 34")).to_contain_text(f"It comes after {blocker}")
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".card-title")).to_have_text([f"echo Größe {number}" for number in range(4, -1, -1)])
    page.keyboard.press("/")
    page.keyboard.type("GRÖSSE 34\u00a0echo")
    expect(card(page, "echo Größe 34")).to_be_visible()
    page.get_by_label("Agent").select_option("claude-code")
    expect(page.get_by_role("heading", name="No job matches")).to_be_visible()

    page.goto(f"{machine.url}/?status=running")
    expect(rivals).to_have_count(2)
    for key in ("j", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".job-foot")).to_contain_text("takes no steers")
    assert page.url.endswith(blocker)
    press(page, "Cancel")
    press(page, "Keep it")
    assert not machine.show(blocker)["cancel_requested"]
    press(page, "Cancel")
    press(page, "Cancel the job")
    page.get_by_label("Follow-up").fill("echo again")
    press(page, "Resume")
    expect(page.locator(".output pre")).to_have_text("again")
    assert job_shown(machine, page)["resumed_from"] == blocker


def test_no_event_is_missing_after_a_restart_and_a_tab_has_one_stream(machine, page):
    gate, streams = machine.folder / "gate", []
    page.on("request", lambda request: request.resource_type == "eventsource" and streams.append(request))
    lines = "for n in $(seq 2 250); do echo line $n; echo >&2; sleep 0.002; done"
    page.goto(machine.url)
    press(page, "New job")
    form = page.get_by_role("dialog")
    form.get_by_label("Task").fill(f"echo line 1; until [ -e {gate} ]; do sleep 0.02; done; {lines}; >done; sleep 600")
    form.get_by_label("Repository").fill(f"file://{machine.repo}")
    form.get_by_label("Agent").select_option("sh")
    press(form, "Start the job")
    transcript, state = page.get_by_role("log", name="Transcript"), page.locator("#connection")
    expect(transcript.locator("pre")).to_have_text("line 1")
    expect(state).to_have_text("Live")
    assert len(streams) == 1

    done = machine.home.worktrees / job_shown(machine, page)["worktree_id"] / "done"
    dispatcher = machine.service("dispatcher")
    supervisor = psutil.Process(dispatcher.ppid())
    supervisor.suspend()
    try:
        dispatcher.kill()
        expect(state).to_have_text("Reconnecting…")
        gate.touch()
        until(done.exists)
    finally:
        supervisor.resume()
    expect(state).to_have_text("Live")
    expect(transcript).to_contain_text("line 250")
    shown = "\n".join(transcript.locator(".output pre").all_text_contents())
    assert re.findall(r"line (\d+)", shown) == [str(number) for number in range(1, 251)]


def test_a_long_log_and_a_large_diff_come_in_pages(machine, page):
    job = machine.run(
        "seq -f 'value_%.0f = \"some text that fills a line\"' 250000 > big.py; mkdir many; cd many; touch $(seq 300)"
    )
    add_events(machine, job["id"], 100_000)
    page.goto(f"{machine.url}/jobs/{job['id']}")
    lines = page.get_by_role("log", name="Transcript").locator(".output pre")
    expect(lines.last).to_have_text("event 100000")
    expect(lines.last).to_be_in_viewport()
    for first in range(99_601, 99_200, -200):
        press(page, "Show earlier")
        expect(lines.first).to_have_text(f"event {first}")
    assert lines.all_inner_texts() == [f"event {number}" for number in range(99_201, 99_801)]
    press(page, "Go to the start")
    expect(page.locator(".prompt")).to_be_in_viewport()
    press(page, "Show later")
    expect(lines.last).to_have_text("event 400")
    press(page, "Go to the end")
    expect(lines.last).to_have_text("event 100000")

    page.get_by_role("link", name="Changes").click()
    expect(page.locator(".diff-head")).to_contain_text("301 files+250,000")
    press(page, "Last")
    expect(page.locator(".diff tr").last).to_contain_text("250000+value_250000")
    assert page.locator("*").count() < 10_000
    press(page, "Next files")
    expect(page.locator(".file")).to_have_count(101)
    page.get_by_label("Filter files").fill("MANY/299")
    expect(page.locator(".file .path")).to_have_text(["many/299"])


def test_the_other_sections_work_on_a_phone(machine, page):
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    machine.run("echo told", "--name", "Tell me", env={"CODING_JOBS_ORIGIN": "chat"})
    page.goto(f"{machine.url}/schedules")
    press(page, "Add a schedule")
    form = page.get_by_role("dialog")
    for label, text in {
        "Name of": "nightly",
        "When": "30 2 * * *",
        "Task": "echo ran",
        "Repository": str(machine.repo),
    }.items():
        form.get_by_label(re.compile(f"^{label}")).fill(text)
    form.get_by_label("Agent").select_option("sh")
    press(form, "Add the schedule")
    press(page, "Pause nightly")
    expect(page.get_by_role("row").filter(has_text="nightly")).to_contain_text(re.compile("follows main.*paused"))
    press(page, "Run now nightly")
    expect(page.locator(".output pre")).to_have_text("ran")

    def visit(section):
        """After a last look at the view that it leaves."""
        assert page.evaluate(UNLABELLED) == []
        assert page.locator("main").evaluate("main => main.scrollWidth - main.clientWidth") == 0
        page.locator("main").focus()
        page.keyboard.type(f"g{section}")

    visit("s")
    press(page, "Remove nightly")
    press(page.get_by_role("dialog"), "Remove")
    expect(page.get_by_role("heading", name="No schedules")).to_be_visible()
    visit("n")
    expect(page.get_by_role("link", name="Tell me — told")).to_be_visible()
    visit("n")
    press(page, "Mark all as read")
    expect(page.get_by_role("heading", name="No unread notices")).to_be_visible()
    visit("w")
    press(page, "Drain local")
    press(page.get_by_role("dialog"), "Drain")
    press(page, "Undo drain local")
    press(page, "Scale local")
    page.get_by_role("spinbutton", name="Slots").fill("5")
    press(page.get_by_role("dialog"), "Scale")
    expect(page.get_by_role("table")).to_contain_text("online0 of 5 busy")
    visit("u")
    expect(page.get_by_role("img", name="Jobs by day").locator("rect.good")).not_to_have_count(0)
    expect(page.locator(".figure strong").first).to_have_text(str(sum(machine.api.status()["jobs"].values())))
    visit("j")
    expect(card(page, "Tell me")).to_be_visible()
    visit("j")

    def background():
        return page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")

    dark = background()
    press(page, "More")
    expect(page.get_by_role("link", name="Flower")).to_have_attribute("href", "http://127.0.0.1:5555/")
    press(page, "Theme: system")
    page.reload()
    assert background() != dark
    page.evaluate("localStorage.clear()")
    assert page.goto(f"{machine.url}/reveiw").status == 404
    expect(page.get_by_role("link", name="Back to the jobs")).to_be_visible()
    page.goto(f"{machine.url}/jobs/cj_nothing")
    expect(page.locator("main")).to_contain_text("There is no job")


def test_a_viewer_signs_in_with_a_token_until_it_is_revoked(stack, machine):
    job_id = machine.start("sleep 600")
    token = machine.api.create_token({"user": "local", "access": "viewer"})
    with stack[1].browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{machine.url}/jobs/{job_id}")
        page.get_by_label("Token").fill("wrong")
        press(page, "Sign in")
        expect(page.get_by_role("alert")).to_contain_text("wrong or revoked")
        page.get_by_label("Token").fill(token["token"])
        press(page, "Sign in")
        expect(page.locator(".job-head")).to_contain_text("running")
        expect(page.get_by_role("button", name=re.compile("Cancel|New job"))).to_have_count(0)
        assert page.evaluate("document.cookie") == ""
        machine.api.revoke_tokens(token["id"])
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_key_is_set_and_removed_and_never_shown(machine, page):
    page.goto(f"{machine.url}/keys")
    page.get_by_label("Name", exact=True).fill("codex")
    page.get_by_label("Value").fill("sk-made-up-for-the-page")
    press(page, "Save")
    expect(page.get_by_role("table", name="Your keys")).to_contain_text("codex")
    expect(page.get_by_label("Value")).to_have_value("")
    assert [key["name"] for key in machine.transport.request("GET", "/secrets")] == ["codex"]
    assert "sk-made-up" not in page.content()
    press(page, "Remove codex")
    press(page.get_by_role("dialog"), "Remove")
    expect(page.get_by_role("heading", name="You have no keys")).to_be_visible()
