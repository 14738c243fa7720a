import subprocess
from pathlib import Path

from coding_jobs.testing import Hold
from tests.support.capabilities import REFRESH_IN_PLACE, can, only
from tests.support.logins import EXPIRED_LOGINS, NEW_REFRESH_TOKEN, OLD_REFRESH_TOKEN
from tests.support.programs import need
from tests.support.shell import output_of, prompt_for, recorded
from tests.support.waiting import until


def test_the_stored_login_is_refreshed_in_place_never_copied_and_kept_from_commands(
    machine, model, agent, profile, new_site, upstream
):
    need("openssl")
    login, access_token = EXPIRED_LOGINS[agent](machine, new_site, upstream)
    look = f"cat {login} $(find {machine.home.sessions} {machine.home.scratch} -name {login.name}); echo looked"
    prompt = prompt_for(machine, agent, recorded(look), then=[hold := Hold()])
    job_id = machine.start(prompt, "--sandbox", profile, agent=agent)
    assert hold.reached.wait(60), machine.log(job_id)
    folders = [machine.user_home, machine.home.scratch, machine.home.sessions / machine.show(job_id)["worktree_id"]]
    copies = subprocess.run(
        ["grep", "-rls", "-e", OLD_REFRESH_TOKEN, "-e", NEW_REFRESH_TOKEN, *folders], capture_output=True, text=True
    )
    hold.release.set()
    job = machine.wait(job_id)
    assert job["credential"] == "login"
    assert model.requests[-1].headers["authorization"] == f"Bearer {access_token}"
    if can(agent, REFRESH_IN_PLACE):
        assert NEW_REFRESH_TOKEN in login.read_text()
        assert copies.stdout.splitlines() == [str(login)]
    else:  # what the CLI caches lasts only as long as the job
        until(lambda: [path for path in map(Path, copies.stdout.splitlines()) if path.exists()] == [login])
    assert "looked" in output_of(job)
    assert "refresh-token" not in output_of(job)


@only("gemini")
def test_a_login_that_cannot_be_refreshed_holds_the_queue(machine, agent, new_site, upstream):
    EXPIRED_LOGINS[agent](machine, new_site, upstream)
    upstream.tunnels["oauth2.googleapis.com:443"] = None
    job_id = machine.start("Go", agent=agent)
    job = until(lambda: (job := machine.show(job_id))["reason"] and job)
    machine.cli("cancel", job_id)
    machine.cli("lift")
    assert (job["status"], job["reason"]) == ("queued", "login_failed"), job["tail"]
