"""One request as several jobs: the candidates of a best-of, and the order of a batch."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush

from coding_jobs.errors import BadInput
from coding_jobs.spec import BatchEntry, JobSpec


def candidates(spec: JobSpec) -> list[JobSpec]:
    """One spec for each job of a best-of, with the named agents taking turns."""
    agents: Sequence[str | None] = spec.agent.split(",") if spec.agent else [None]
    count = spec.best_of or 1
    if len(agents) > count:
        raise BadInput(f"{len(agents)} agents are named; add --best-of {len(agents)}, or name one.")
    if count == 1:
        return [spec]
    if (
        spec.worktree
        or spec.session_id
        or spec.branch
        or spec.workspace == "current"
        or spec.permission_level == "full"
    ):
        raise BadInput("Each candidate of --best-of needs a new worktree, branch and session, and cannot be full.")

    def numbered(name: str | None, number: int) -> str | None:
        return f"{name}#{number}" if name and number else name

    return [
        spec.model_copy(
            update={
                "agent": agents[number % len(agents)],
                "key": numbered(spec.key, number),
                "submitter": spec.submitter.model_copy(
                    update={"request_id": numbered(spec.submitter.request_id, number)}
                ),
            }
        )
        for number in range(count)
    ]


def in_dependency_order(entries: list[BatchEntry]) -> tuple[list[int], dict[str, int]]:
    """Positions, each after those that it depends on but else as listed; and the position of each label."""
    labels: dict[str, int] = {}
    for position, entry in enumerate(entries):
        if entry.id is not None and labels.setdefault(entry.id, position) != position:
            raise BadInput(f"Two jobs of the batch have the id {entry.id!r}; give each its own.")
    by_name = {label for entry in entries for label in entry.after} - set(labels)
    for position, entry in enumerate(entries):
        if entry.name and entry.name in by_name and labels.setdefault(entry.name, position) != position:
            raise BadInput(
                f"Several jobs of the batch are named {entry.name!r}; give the one that `after` means an id."
            )
    needs = {
        position: [labels[name] for name in entry.after if name in labels] for position, entry in enumerate(entries)
    }
    sorter = TopologicalSorter(needs)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " -> ".join(str(entries[position].id or entries[position].name) for position in error.args[1][:10])
        raise BadInput(f"The batch's jobs wait for each other in a cycle ({cycle}); remove one `after`.") from None
    order, ready = [], sorted(sorter.get_ready())
    while ready:
        order.append(position := heappop(ready))
        sorter.done(position)
        for freed in sorter.get_ready():
            heappush(ready, freed)
    return order, labels
