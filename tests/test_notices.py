"""Notices, from a job's ending to a chat, with loopback servers in the place of the services."""

import base64
import json
import os
from email import message_from_bytes, policy
from itertools import islice
from socketserver import StreamRequestHandler, TCPServer
from threading import Thread
from xml.etree import ElementTree

import pytest
from apprise.plugins.discord import NotifyDiscord
from apprise.plugins.slack import NotifySlack
from apprise.plugins.telegram import NotifyTelegram
from standardwebhooks import Webhook

from coding_jobs.errors import BadInput
from coding_jobs.models import Notice, now
from coding_jobs.settings import parse_settings
from coding_jobs_dispatcher.notices.channels import channel_of, open_sender
from coding_jobs_dispatcher.notices.sender import ANSWER_SECONDS, NotDelivered
from tests.support.receiver import HANG, Receiver
from tests.support.waiting import until

SECRET = "whsec_" + base64.b64encode(b"a made-up signing secret").decode()
MARKUP = '</pre><a href="http://x.test">a</a> & ``` **b** @everyone <@1> <!channel> /start'
TELEGRAM, TELEGRAM_PATH = "tgram://123:abc/1?preview=yes&format=markdown", "/bot123:abc/sendMessage"


@pytest.fixture
def receiver(monkeypatch):
    with Receiver() as server:
        monkeypatch.setattr(NotifyTelegram, "notify_url", f"{server.url}/bot")
        monkeypatch.setattr(NotifySlack, "webhook_url", f"{server.url}/slack")
        monkeypatch.setattr(NotifyDiscord, "notify_url", f"{server.url}/discord")
        # A request for any other host ends here too.
        for name, value in {"http_proxy": server.url, "https_proxy": server.url, "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        yield server


def unique(name):
    """The shared stack keeps the notices and queues of earlier tests."""
    return f"{name}-{os.urandom(4).hex()}"


def webhook(name, url, secret=SECRET, more=""):
    return f'notify.{name} = {{ webhook = "{url}", secret = "{secret}"{more} }}\n'


def notice(**fields):
    given = {"id": unique("nt"), "kind": "ending", "job_id": "cj_1", "status": "succeeded", "summary": MARKUP}
    return Notice(**given | fields, next_command="coding-jobs diff cj_1", created_at=now())


def sender(config, destination):
    return open_sender(destination, channel_of(destination, parse_settings(config, "config.toml")), {}, {}.get)


def send(url, destination="team", **fields):
    sender(f'notify.team.url = "{url}"', destination).send(notice(**fields))


def test_an_ending_reaches_its_origin_and_a_signed_webhook_and_a_resume_inherits_both(machine, receiver):
    origin = unique("chat")
    machine.cli("up")
    machine.configure(webhook("ci", receiver.url + "/${env:HOOK_PATH}", "${env:HOOK_SECRET}"))
    env = {"HOOK_PATH": "hidden-path", "HOOK_SECRET": SECRET, "CODING_JOBS_ORIGIN": origin}
    job = machine.run("env >seen; echo All; echo done", "--notify=ci:a", "--verify=true", "--name=Look", env=env)
    (post,) = receiver.wait_for("/hidden-path")
    payload = Webhook(SECRET).verify(post.body, post.headers)
    (stored,) = machine.json("notices", "--origin", origin)
    assert payload["chat"] == "a" and payload["data"].items() < stored.items()
    assert (stored["summary"], stored["next_command"]) == ("Look — All done", f"coding-jobs diff {job['id']}")
    for field in ("status", "changes", "verify", "worktree_id"):
        assert stored[field] == job[field]

    resumed = machine.resume(job["id"], "exit 3", status="failed")
    assert receiver.wait_for("/hidden-path", 2)[1].json["data"]["job_id"] == resumed["id"]
    shown = machine.cli("notices", "--mark-read", env=env).stdout
    assert f"{job['id']} succeeded (1 file +" in shown and f"Next: coding-jobs resume {resumed['id']}" in shown
    assert machine.api.notices(origin, unread=True) == []

    files = [path for path in machine.home.state.rglob("*") if path.is_file()]
    kept = b"".join(path.read_bytes() for path in files) + machine.committed(job, "seen").encode()
    assert origin.encode() in kept and b"hidden-path" not in kept and SECRET.encode() not in kept


def test_a_feed_gives_the_unread_then_the_new(machine):
    machine.cli("up")
    origin, store = unique("web/chat"), machine.store
    read, unread, live = (notice(origin=origin) for _ in range(3))
    for each in (read, unread, unread, notice(origin=unique("other"))):
        store.post_notice(each)
    machine.api.mark_read([read.id, "nt_unknown"])
    feed = machine.api.notice_feed(origin)
    assert next(feed)["id"] == unread.id
    store.post_notice(live)
    assert next(feed)["id"] == live.id
    assert [each["id"] for each in machine.api.notices(origin)] == [read.id, unread.id, live.id]
    with machine.spawn("notices", "--follow", "--json", "--origin", origin) as follower:
        followed = [json.loads(line)["id"] for line in islice(follower.stdout, 2)]
        follower.kill()
    assert followed == [unread.id, live.id]


def test_a_failing_channel_delays_no_other_and_is_retried_then_shown(machine, receiver):
    hanging, busy, moved, good = names = [unique(name) for name in ("hanging", "busy", "moved", "good")]
    machine.cli("up")
    channels = "".join(webhook(name, f"{receiver.url}/{name}", more=", retries = 1") for name in names)
    machine.configure(f"default_notify = {json.dumps([*names, 'misspelt'])}\n{channels}")
    receiver.answers[f"/{hanging}"].append(HANG)
    receiver.answers[f"/{busy}"].append((429, {"Retry-After": "2"}, ""))
    receiver.answers[f"/{moved}"] += [(302, {"Location": f"{receiver.url}/elsewhere"}, "")] * 2
    job = machine.run("true")
    assert "misspelt will get no notices" in job["warnings"][0]

    first, second = receiver.wait_for(f"/{busy}", 2)
    assert second.at - first.at >= 2
    assert (second.headers["webhook-id"], second.body) == (first.headers["webhook-id"], first.body)
    arrivals = [receiver.wait_for(f"/{name}")[0].at for name in names]
    assert max(arrivals) - min(arrivals) < ANSWER_SECONDS - 1
    until(lambda: "given up" in str(machine.api.status()["notice_problems"]))
    assert "notices 1 given up" in machine.cli("status").stdout
    shown = machine.cli("notices", "--undelivered", "--mark-read").stdout
    assert f"Not delivered to {moved}: It answered with HTTP 302" in shown and good not in shown
    assert "given up" not in str(machine.api.status()["notice_problems"])
    assert (len(receiver.at(f"/{moved}")), receiver.at("/elsewhere")) == (2, [])


def test_one_jobs_wrong_token_holds_up_no_other_jobs_notice(machine, receiver):
    name = unique("team")
    machine.cli("up")
    machine.configure(webhook(name, receiver.url + "/${env:TOKEN}"))
    receiver.answers["/wrong"] += [(401, {}, "")] * 100
    jobs = [machine.run("true", "--notify", name, env={"TOKEN": token}) for token in ("wrong", "right")]
    assert receiver.wait_for("/right")[0].json["data"]["job_id"] == jobs[1]["id"]
    receiver.answers["/wrong"].clear()
    until(lambda: name not in str(machine.api.status()["notice_problems"]))


def test_no_notice_is_lost_or_repeated_in_a_feed_when_the_dispatcher_and_redis_are_killed(own_machine, receiver):
    machine = own_machine
    machine.configure(webhook("ci", receiver.url + "/${env:HOOK_PATH}") + webhook("down", f"{receiver.url}/down"))
    receiver.answers["/hook"].append(HANG)
    receiver.answers["/down"].append((503, {"Retry-After": "600"}, ""))
    services = [machine.service(name) for name in ("dispatcher", "redis")]
    feed = machine.api.notice_feed("chat")
    machine.run("true", "--notify=ci", "--notify=down", env={"HOOK_PATH": "hook", "CODING_JOBS_ORIGIN": "chat"})
    before = next(feed)
    receiver.wait_for("/hook")
    until(lambda: machine.api.status()["notice_problems"])
    for service in services:
        service.kill()
    assert [post.headers["webhook-id"] for post in receiver.wait_for("/hook", 2)] == [before["id"]] * 2
    machine.store.post_notice(after := notice(origin="chat"))
    assert next(feed)["id"] == after.id
    assert machine.api.status()["notice_problems"][0].startswith("1 waiting for down: It answered with HTTP 503")
    assert len(receiver.at("/down")) == 1


def test_the_dispatcher_sends_through_apprise_and_logs_no_secret(machine, receiver):
    channel, topic = unique("phone"), unique("topic")
    machine.cli("up")
    machine.configure(f'notify.{channel}.url = "ntfy://{receiver.address}/${{env:TOPIC}}"\n')
    receiver.answers["/"].append((500, {}, f"No room in {topic}"))
    job = machine.run("echo Hello", "--notify", channel, env={"TOPIC": topic})
    message = receiver.wait_for("/", 2)[1].json
    assert (message["topic"], message["title"]) == (topic, f"{job['id']} succeeded")
    log = next(machine.home.state.rglob("dispatcher.log")).read_text()
    assert f"did not reach {channel}: It answered with HTTP 500" in log and topic not in log


def test_a_channel_that_cannot_work_is_refused_at_submission(machine):
    machine.cli("up")
    machine.configure(webhook("team", "http://127.0.0.1/${env:UNSET}"))
    before = list(machine.api.jobs(limit=1))
    for destination, cause in [("teem", "did you mean team"), ("json://127.0.0.1", "never a URL"), ("team", "UNSET")]:
        assert cause in machine.cli("start", "true", "--agent=sh", "--notify", destination, code=2).stderr
    assert list(machine.api.jobs(limit=1)) == before


@pytest.mark.parametrize(
    ("config", "destination", "cause"),
    [
        (f'notify.team.url = "{TELEGRAM}"', "team:1,2", "not a chat"),
        (f'notify.team.url = "{TELEGRAM}"', "team:1?preview=yes", "not a chat"),
        (f'notify.team.url = "{TELEGRAM}"', "team:", "names no chat"),
        ('notify.team.url = "ntfy://127.0.0.1/a"', "team:../b", "not a chat"),
        ('notify.team.url = "ntfy://127.0.0.1"', "team:a", "no topic"),
        ('notify.team.url = "json://127.0.0.1"', "team:a", "no chats"),
        ('notify.team.url = "nonsense"', "team", "cannot use notify.team.url"),
        ('notify.team.webhook = "http://127.0.0.1"', "team", "webhook and secret"),
        (webhook("team", "127.0.0.1/hook"), "team", "not an http"),
        (webhook("team", "http://127.0.0.1", "a pass phrase"), "team", "not base64"),
    ],
)
def test_bad_chats_and_settings_are_named(config, destination, cause):
    with pytest.raises(BadInput, match=cause):
        sender(config, destination)


def test_telegram_gets_the_summary_as_code_in_the_chosen_chat(receiver):
    send(TELEGRAM, "team:-100200:7")
    (message,) = [post.json for post in receiver.at(TELEGRAM_PATH)]
    assert (message["chat_id"], message["message_thread_id"]) == (-100200, 7)
    assert (message["parse_mode"], message["disable_web_page_preview"]) == ("HTML", True)
    parts = ElementTree.fromstring(f"<message>{message['text']}</message>")
    assert [(part.tag, part.text) for part in parts] == [("b", "cj_1 succeeded"), ("pre", MARKUP)]
    assert parts[1].tail.strip() == "Next: coding-jobs diff cj_1"


@pytest.mark.parametrize("character", ["&", '"', "😀"])
def test_the_longest_summary_fits_one_telegram_message(machine, receiver, character):
    machine.cli("up")
    machine.store.post_notice(notice(origin=(origin := unique("chat")), summary=character * 10_000))
    send(TELEGRAM, summary=machine.api.notices(origin)[0]["summary"])
    (text,) = [post.json["text"] for post in receiver.at(TELEGRAM_PATH)]
    assert len(text.encode("utf-16-le")) / 2 <= 4096 and text.endswith("diff cj_1")


@pytest.mark.parametrize(("status", "retry_after", "is_final"), [(429, 35, False), (400, 0, True)])
def test_telegrams_refusals_are_understood(receiver, status, retry_after, is_final):
    answer = {"ok": False, "error_code": status, "description": "No", "parameters": {"retry_after": retry_after}}
    receiver.answers[TELEGRAM_PATH].append((status, {}, json.dumps(answer)))
    with pytest.raises(NotDelivered, match=f"HTTP {status}") as failure:
        send(TELEGRAM)
    assert (failure.value.retry_after, failure.value.is_final, len(receiver.posts)) == (retry_after, is_final, 1)


def test_slack_gets_plain_text(receiver):
    send("slack://T1/B2/c3/#general?format=markdown", "team:#builds")
    (message,) = [post.json for post in receiver.posts]
    text = message["attachments"][0]["blocks"][1]["text"]
    assert (message["channel"], text["type"]) == ("#builds", "plain_text")
    assert "**b**" in text["text"] and "<" not in text["text"] and "@everyone" not in text["text"]


def test_discord_gets_a_code_block_without_mentions_or_previews(receiver):
    send(f"discord://{'1' * 18}/{'t' * 64}?format=markdown", "team:42")
    (post,) = receiver.posts
    assert post.path.endswith("?thread_id=42") and post.json["flags"] == 4
    _, quoted, _ = post.json["content"].split("```")
    assert "**b**" in quoted and "@everyone" not in quoted and "<@1>" not in quoted


def test_ntfy_gets_plain_text_on_the_configured_server(receiver):
    send(f"ntfy://{receiver.address}/usual?format=markdown", "team:chosen")
    (post,) = receiver.posts
    assert post.json["topic"] == "chosen" and "**b**" in post.json["message"] and "x-markdown" not in post.headers


class MailHandler(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.mail = b"".join(iter(self.rfile.readline, b".\r\n"))
            self.wfile.write(b"250 ok\r\n")


def test_mail_is_plain_text_to_the_chosen_address():
    with TCPServer(("127.0.0.1", 0), MailHandler) as server:
        Thread(target=server.handle_request, daemon=True).start()
        port = server.server_address[1]
        send(f"mailto://127.0.0.1:{port}?from=jobs@example.org&to=usual@example.org", "team:ann@example.org")
    mail = message_from_bytes(server.mail, policy=policy.default)
    assert (mail["To"], mail["Subject"], mail.get_content_type()) == ("ann@example.org", "cj_1 succeeded", "text/plain")
    assert "<a href" in mail.get_content()
