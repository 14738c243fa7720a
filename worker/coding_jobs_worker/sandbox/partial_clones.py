"""A partial clone fetches old files when they are asked for, with the user's login. We do that for a job's commands."""

import asyncio
import os
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from coding_jobs.git import Git
from coding_jobs.git.settings import Entries, as_config_file

_SERVING = ("uploadpack.allowFilter=true", "uploadpack.hideRefs=refs", "uploadpack.hideRefs=HEAD")
_REQUEST_SECONDS = 5


class PartialClones:
    """A git server on loopback that gives objects by their id, and lists no ref."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._repositories: dict[bytes, tuple[Git, Path]] = {}
        asyncio.get_running_loop().add_reader(self._listener, self._accept)

    def add(self, repository: Git, git_dir: Path, private: Path, settings_file: Path) -> Entries:
        """Returns the user's settings by which the private directory finds it."""
        name = f"/{os.urandom(16).hex()}"
        self._repositories[name.encode()] = repository, git_dir
        remote = {"url": f"git://127.0.0.1:{self.port}{name}", "promisor": "true", "skipDefaultUpdate": "true"}
        settings_file.write_bytes(as_config_file([(f"remote.history.{key}", value) for key, value in remote.items()]))
        return [(f"includeIf.gitdir:{private}.path", str(settings_file))]

    def _accept(self) -> None:
        # Not one of asyncio's few threads, which stopping the job needs.
        threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError, ValueError, KeyError, IndexError):
            connection.settimeout(_REQUEST_SECONDS)
            request = connection.recv(int(connection.recv(4), 16) - 4)
            repository, git_dir = self._repositories[request.partition(b"\0")[0].split()[1]]
            connection.settimeout(None)
            options = [word for setting in _SERVING for word in ("-c", setting)]
            subprocess.run(
                [*repository.argv, *options, "upload-pack", str(git_dir)],
                env=repository.environment | {"GIT_PROTOCOL": "version=2", "GIT_NO_LAZY_FETCH": "0"},
                stdin=connection.fileno(),
                stdout=connection.fileno(),
                stderr=subprocess.DEVNULL,
            )

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
