"""An agent's process and its pipes, read in bounded memory."""

import asyncio
import codecs
import json
import subprocess
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from coding_jobs_worker.progress import MAX_EVENT_CHARACTERS
from coding_jobs_worker.redaction import Redactor

MAX_MESSAGE_BYTES = 64 * 2**20
_READ_BYTES = MAX_EVENT_CHARACTERS // 2
Message = dict[str, Any]


class AgentGone(Exception):
    """The agent's output ended before it had said how things went."""


class AgentProcess:
    stdin: asyncio.WriteTransport
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader

    def __init__(
        self,
        argv: Sequence[str],
        cwd: Path,
        environment: Mapping[str, str],
        descriptors: Sequence[int] = (),
    ) -> None:
        pipe = subprocess.PIPE
        self._popen = subprocess.Popen(
            argv,
            cwd=cwd,
            env=environment,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            pass_fds=descriptors,
            start_new_session=True,
        )
        self.on_other_line: Callable[[bytearray], None] = lambda line: None  # on stdout, and not JSON
        self.pid = self._popen.pid
        self._loop = asyncio.get_running_loop()
        self._readers: list[asyncio.ReadTransport] = []
        self.exited: asyncio.Future[int] = self._loop.create_future()

    async def connect(self) -> Self:
        self.stdin, _ = await self._loop.connect_write_pipe(asyncio.Protocol, self._popen.stdin)
        # asyncio's own subprocesses report an exit only once the pipes close, which a stray child can prevent.
        threading.Thread(target=self._wait, daemon=True).start()
        self.stdout = await self._reader(self._popen.stdout)
        self.stderr = await self._reader(self._popen.stderr)
        return self

    def send(self, message: Message) -> None:
        if not self.stdin.is_closing():
            self.stdin.write(json.dumps(message).encode() + b"\n")

    def stop_reading(self) -> None:
        for reader in self._readers:
            reader.close()

    async def messages(self) -> AsyncIterator[Message]:
        """The JSON objects on stdout, one a line. Any other line, and any over the limit, is passed over."""
        line = bytearray()
        while chunk := await self.stdout.read(2**18):
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line += end
                message = None
                with suppress(ValueError, RecursionError):
                    message = json.loads(line.decode(errors="replace"))
                if message is None:
                    self.on_other_line(line)
                line.clear()
                if isinstance(message, dict):
                    yield message
            if len(line) < MAX_MESSAGE_BYTES:
                line += rest

    def _wait(self) -> None:
        code = self._popen.wait()
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.exited.set_result, code)

    async def _reader(self, pipe: IO[bytes] | None) -> asyncio.StreamReader:
        reader = asyncio.StreamReader()
        transport, _ = await self._loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
        self._readers.append(transport)
        return reader


async def read_text(stream: asyncio.StreamReader, redact: Redactor) -> AsyncIterator[str]:
    """Whole lines with their line ends, as many at a time as have arrived. An endless line comes in pieces."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    held = ""
    while chunk := await stream.read(_READ_BYTES):
        held += decoder.decode(chunk)
        cut = redact.safe_cut(held, held.rfind("\n") + 1)
        if not cut and len(held) >= _READ_BYTES:
            cut = redact.safe_cut(held, len(held))
        if cut:
            yield redact(held[:cut])
            held = held[cut:]
    if held := held + decoder.decode(b"", final=True):
        yield redact(held)
