"""Where one machine's installation keeps its files."""

import json
import os
import stat
import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path
lazy import hashlib
lazy from urllib.parse import quote

lazy import platformdirs

from coding_jobs.errors import Refused

GIVEN_REDIS_URL, GIVEN_PLAN_KEY = "given-redis-url", "given-plan-key"  # files in `state` on a fleet's worker
_LONGEST_SOCKET_FOLDER = 80  # a socket's whole path must stay under 104 bytes on macOS


class Home:
    """`state` holds the secrets and is hidden from agents; worktrees and caches lie beside it, not in it."""

    def __init__(self, data: Path, config_file: Path) -> None:
        self.data = data
        self.config_file = config_file
        self.state = data / "state"
        self.worktrees = (data / "worktrees").resolve()  # it may be a link to a larger disk
        self.unfinished = self.worktrees / ".unfinished"  # folders on their way in or out, which hold nobody's work
        self.caches = data / "caches"
        self.scratch = data / "scratch"
        self.sessions = data / "sessions"
        self.private_git = data / "git"  # for each checkout, the git directory that its commands have
        self.kept = data / "kept"  # what removed worktrees held outside git
        self.modules = data / "modules"  # submodules that the user has not checked out
        self.repositories = data / "repositories"  # bare copies of those that lie elsewhere
        self.job_logs = self.state / "jobs"
        self.exchange = self.state / "exchange"  # the dispatcher's: the code, logs and sessions of jobs that travel
        self.intents = self.state / "intents"  # steps on disk that have begun and not ended
        self.spares = self.state / "spares"
        self.spare_builder_lock = self.state / "spare-builder.lock"  # it holds the pid of the builder's worker
        self.places = self.state / "places"  # for each worktree that began as a spare, that spare's record

    @classmethod
    def at(cls, folder: Path) -> Home:
        folder = folder.expanduser().resolve()
        return cls(folder, folder / "config.toml")

    @classmethod
    def locate(cls) -> Home:
        if folder := os.environ.get("CODING_JOBS_HOME"):
            return cls.at(Path(folder))
        return cls.of_platform()

    @classmethod
    def of_platform(cls) -> Home:
        return cls(
            platformdirs.user_data_path("coding-jobs").resolve(),
            platformdirs.user_config_path("coding-jobs").resolve() / "config.toml",
        )

    @cached_property
    def sockets(self) -> Path:
        path = os.fsencode(self.state)
        if len(path) <= _LONGEST_SOCKET_FOLDER:
            return self.state
        folder = Path(f"/tmp/coding-jobs-{os.getuid()}-{zlib.crc32(path):08x}")
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if found.st_uid != os.getuid() or found.st_mode != stat.S_IFDIR | 0o700:
            raise Refused(f"{folder} is not your private folder; remove it, or set a shorter CODING_JOBS_HOME.")
        return folder

    @property
    def api_socket(self) -> Path:
        return self.sockets / "api.sock"

    @property
    def redis_socket(self) -> Path:
        return self.sockets / "redis.sock"

    @cached_property
    def machine_id(self) -> str:
        return self.secret("machine-id")[:16]

    def job_log(self, job_id: str) -> Path:
        return self.job_logs / f"{job_id}.jsonl"

    def worktree(self, worktree_id: str) -> Path:
        """Its folder on this machine. One that began as a spare stays where that was set up."""
        try:
            return self.worktrees / str(json.loads((self.places / worktree_id).read_bytes())["id"])
        except FileNotFoundError:
            return self.worktrees / worktree_id

    def worktree_ids(self) -> list[str]:
        """Of those that have a folder on this machine."""
        names = {path.name for folder in (self.worktrees, self.places) for path in folder.glob("wt_*")}
        return [name for name in names if self.worktree(name).exists()]

    def spare_orders(self, worker: str) -> Path:
        return self.sockets / f"spares-{zlib.crc32(worker.encode()):08x}.sock"

    def cache_of(self, owner: str, git_dir: str, is_strict: bool = False) -> Path:
        """Under strict another, since that of auto has links to the user's caches, which strict does not show."""
        return self.caches / hashlib.sha256(os.fsencode(f"{owner}:{git_dir}{':strict' * is_strict}")).hexdigest()[:16]

    def create(self) -> None:
        self.state.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        in_state = (self.job_logs, self.intents, self.spares, self.places)
        for folder in (self.state, *in_state, self.caches, self.scratch, self.sessions):
            folder.mkdir(mode=0o700, exist_ok=True)
        with suppress(OSError):  # it may be on a disk that is away, which holds the queue
            self.worktrees.mkdir(mode=0o700, exist_ok=True)

    def secret(self, name: str) -> str:
        """A random value that is made on first use and then kept."""
        path = self.state / name
        if not path.exists():
            self.create()
            draft = path.with_name(f"{name}.{os.urandom(4).hex()}")
            _write_private(draft, os.urandom(32).hex())
            try:
                os.link(draft, path)  # unlike a rename, this cannot replace what a rival process just made
            except FileExistsError:
                pass
            finally:
                draft.unlink()
        return path.read_text()

    def save(self, name: str, text: str) -> Path:
        """A private file in `state`, which no reader sees half written."""
        self.create()
        with suppress(FileNotFoundError):
            if (self.state / name).read_bytes() == text.encode():  # so that a service can restart on a full disk
                return self.state / name
        draft = self.state / f"{name}.{os.urandom(4).hex()}"
        _write_private(draft, text)
        return draft.replace(self.state / name)

    def redis_url(self) -> str:
        """The one in the environment, else the one that a dispatcher gave this machine, else the private server's."""
        if url := os.environ.get("CODING_JOBS_REDIS_URL", "").strip():
            return url.replace("valkey", "redis", 1) if url.startswith("valkey") else url
        if (self.state / GIVEN_REDIS_URL).exists():
            return (self.state / GIVEN_REDIS_URL).read_text()
        return f"unix://:{self.secret('redis-password')}@{quote(str(self.redis_socket))}"


def _write_private(path: Path, text: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
