"""What `status` says about notices that do not get through."""

from coding_jobs.store import Store


def delivery_problems(store: Store) -> list[str]:
    problems = [
        f"{waiting} waiting for {destination}: {notice.undelivered.get(destination, 'It is being tried again.')}"
        for destination, notice, _, waiting in store.failing_deliveries()
    ]
    if count := store.count_given_up():
        problems.append(f"{count} given up; `coding-jobs notices --undelivered --mark-read` shows and clears them.")
    return problems
