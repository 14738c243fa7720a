"""All about one job, as `show` prints it."""

from coding_jobs.api import Json
from coding_jobs.evidence import is_about_the_result
from coding_jobs.text import one_line, printable
from coding_jobs_cli.render import CREDENTIALS, changes, run_time, usage


def _progress(job: Json) -> str:
    """Without a long answer, which follows in full."""
    progress, answer = "\n".join(job["tail"]), (job["result"] or "").strip()
    return "\n".join(progress.rsplit(f"\n{answer}\n", 1)) if "\n" in answer else progress


def _verify_details(job: Json) -> str:
    if not (record := job["verify"]):
        return ""
    rounds = f", after {record['rounds']} fix round{'s' * (record['rounds'] > 1)}" if record["rounds"] else ""
    commit = f" at {record['commit'][:10]}" if record["commit"] else ""
    lines = [("passed" if record["passed"] else "failed") + commit + rounds]
    if not is_about_the_result(job):
        later = job["followed_by"]
        how = f"{later} has followed it" if later else f"`coding-jobs verify {job['id']}` checks the present one"
        lines.append(f"that is no longer the result; {how}")
    if record["base_was_red"] is not None:
        lines.append("the base was red already" if record["base_was_red"] else "the base was green")
    remarks = {
        "changed_tests": "the job changed tests",
        "changed_check_files": "the job changed the check's own files",
        "created_check_files": "the job created files that the check names",
        "uncommitted_files": "the check could use files that the commit lacks",
    }
    lines += [f"{remark}: {', '.join(record[field][:10])}" for field, remark in remarks.items() if record[field]]
    return "\n".join(lines)


def job_details(job: Json) -> str:
    state = (
        "out of contact"
        if job["out_of_contact"]
        else job["phase"] or (job["reason"] if job["reason"] != job["status"] else None)
    )
    fields = {
        "task": job["name"],
        "status": job["status"] + (f" ({state})" if state else ""),
        "waiting": job["waiting_for"],
        "error": job["error"],
        "agent": ", ".join(filter(None, [job["agent"], job["model"], CREDENTIALS.get(job["credential"])])),
        "role": job["role"],
        "permissions": f"{job['permission_level']}, sandbox {job['sandbox']}",
        "repository": "\n".join(f"{(root['source'] or root)['repo']} at {root['base'][:10]}" for root in job["roots"]),
        "branch": job["branch"] + (f" at {job['commit'][:10]}" if job["commit"] else ""),
        "target": job["workspace"] != "current"
        and ", ".join(dict.fromkeys(root["target"] or "none" for root in job["roots"])),
        "owner": job["travels"] and job["owner"],
        "worker": job["travels"] and " → ".join(attempt["worker"] for attempt in job["attempts"]),
        "worktree": job["worktree_path"],
        "late work": "\n".join(f"refs/coding-jobs/late/{job['id']}/{n + 1}" for n in range(len(job["late_commits"]))),
        "peer": job["peer"] and f"{job['peer']['job_id']} at {job['peer']['url']}",
        "session": job["session_id"],
        "resumed from": job["resumed_from"],
        "after": ", ".join(job["after"][:10]),
        "time": run_time(job),
        "usage": usage(job["usage"], job["cost_is_estimate"]),
        "changes": "on the target already" if job.get("is_landed") else changes(job),
        "conflicts": "\n".join(job.get("conflicts", [])),
        "edited": job.get("is_edited") and "since the job ended, so this is not verified",
        "verify": _verify_details(job),
        "merged": job["merged"] and f"into {job['merged']['into']} as {job['merged']['commit'][:10]}",
        "merge failed": job["merge_failure"] and job["merge_failure"]["error"],
        "not committed": "\n".join(job["left_out"]),
        "loaded": "\n".join(f"{kind}: {', '.join(names)}" for kind, names in job["loaded"].items()),
        "left off": ", ".join(job["left_off"]),
        "denied": "\n".join([*job["denied"], *[f"`coding-jobs allow {job['id']}` opens these"] * bool(job["blocked"])]),
        "steers": "\n".join(f"{steer['state']}: {one_line(steer['text'], 200)}" for steer in job["steers"]),
        "warnings": "\n".join(job["warnings"]),
        "progress": _progress(job),
        "result": job["result"],
    }
    lines = [job["id"]]
    for label, value in fields.items():
        if value:
            lines.append(f"  {label:<15}" + printable(value).rstrip().replace("\n", "\n" + " " * 17))
    return "\n".join(lines)
