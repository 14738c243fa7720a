"""What a schedule's runs start from and land on, worked out where the checkout is."""

from coding_jobs.api import Json
from coding_jobs.sources import Sources


def place_of(options: Json, sources: Sources) -> Json:
    """Where each run starts, whatever folder and branch the user has moved on to by then."""
    paths = {name: checkout.url or str(checkout.repo / checkout.folder) for name, checkout in sources.checkouts.items()}
    heads = {checkout.head for checkout in sources.checkouts.values()} - {"HEAD"}
    is_one_branch = len(heads) == 1 and all(checkout.head in heads for checkout in sources.checkouts.values())
    takes_base = not any(options.get(name) for name in ("dirty", "branch", "session_id"))
    is_current = options.get("workspace", "").lower() == "current"
    return {
        "repo": paths.get(None),
        "root": [f"{name}={path}" for name, path in paths.items() if name],
        "base": options.get("base") or (heads.pop() if is_one_branch and takes_base and not is_current else None),
        "dirty": options.get("dirty", False),
    }
