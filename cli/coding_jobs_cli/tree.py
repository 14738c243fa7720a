"""Jobs with their children below them."""

from collections.abc import Iterator, Sequence

from coding_jobs.api import Json


def as_tree(jobs: Sequence[Json]) -> list[Json]:
    """A child whose parent is not among the jobs stays where it is. A child's name shows its depth."""
    listed = {job["id"] for job in jobs}
    children: dict[str | None, list[Json]] = {}
    for job in jobs:
        children.setdefault(job["parent_id"] if job["parent_id"] in listed else None, []).append(job)

    def walk(job: Json, depth: int) -> Iterator[Json]:
        yield {**job, "name": f"{'│ ' * (depth - 1)}└ {job['name']}" if depth else job["name"]}
        for child in sorted(children.get(job["id"], []), key=lambda child: child["created_at"]):
            yield from walk(child, depth + 1)

    return [row for job in children.get(None, []) for row in walk(job, 0)]
