from tests.support.capabilities import any_quick_agent
from tests.support.shell import prompt_for

# No one of these is over the limit, and each has left its parent.
HOGS = "for _ in 1 2 3 4; do (setsid python3 -c 'import time; held = b\"x\" * 200_000_000; time.sleep(600)' &); done"
CROWD = "for _ in $(seq 80); do sleep 600 & done"


def overrun_and_resume(machine, agent, command, setting, *options):
    machine.configure(f"agents.{agent}.limits.{setting}\n")
    prompt = prompt_for(machine, agent, f"echo half > work.txt; {command}; sleep 600")
    job = machine.run(prompt, *options, agent=agent, status="failed")
    assert f"limits.{setting.split()[0]} under [agents.{agent}]" in job["error"]
    assert machine.processes_of(job["id"]) == []
    resumed = machine.resume(job["id"], prompt_for(machine, agent, "echo whole >> work.txt"))
    assert (resumed["session_id"], resumed["warnings"]) == (job["session_id"], [])
    assert machine.committed(resumed, "work.txt") == "half\nwhole"
    return job["reason"]


@any_quick_agent
def test_memory_is_limited_over_the_whole_tree(machine, any_agent):
    assert overrun_and_resume(machine, any_agent, HOGS, "memory_max_bytes = 700_000_000") == "memory_limit"


@any_quick_agent
def test_the_number_of_processes_is_limited(machine, any_agent):
    assert overrun_and_resume(machine, any_agent, CROWD, "processes_max = 60", "--sandbox", "strict") == "process_limit"
