"""Test hosts in network namespaces, joined by a router that is one too. The real machine's network is not touched."""

import ctypes
import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.support.waiting import until

_SEARCH_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
_CLONE_NEWNET = 0x40000000
_RULES = """table inet cuts {
  set hosts { type ipv4_addr; }
  chain forward { type filter hook forward priority 0; ip saddr @hosts drop; ip daddr @hosts drop; }
}"""


def system(program, *arguments, feed=None):
    argv = [shutil.which(program, path=_SEARCH_PATH), *map(str, arguments)]
    done = subprocess.run(argv, input=feed, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def need_root(*programs):
    if os.geteuid() or not all(shutil.which(program, path=_SEARCH_PATH) for program in programs):
        pytest.skip(f"it needs root, {', '.join(programs)}")


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")


class Host:
    def __init__(self, name, address):
        self.name, self.address = name, address
        self._file = f"/run/netns/{name}"
        self.prefix = [shutil.which("nsenter", path=_SEARCH_PATH), f"--net={self._file}"]
        system("ip", "netns", "add", name)
        self.ip("link set lo up")

    def ip(self, *commands):
        system("ip", "-netns", self.name, "-batch", "-", feed="\n".join(commands))

    @contextmanager
    def entered(self):
        """The sockets, threads and processes that this thread makes meanwhile are this host's."""
        with open("/proc/thread-self/ns/net") as before, open(self._file) as namespace:
            _enter(namespace)
            try:
                yield
            finally:
                _enter(before)

    def processes(self):
        found = set()
        for pid in {*map(int, system("ip", "netns", "pids", self.name).split())} - {os.getpid()}:
            with suppress(psutil.Error):
                found |= {psutil.Process(pid)}
        return found

    def freeze(self):
        """Every process, as in sleep. Returns them."""
        frozen = set()
        while running := self.processes() - frozen:
            signal_each(running, psutil.Process.suspend)
            frozen |= running
        return frozen

    def forget_connections(self):
        """Those of dead processes, which the kernel would else go on trying to close for a minute or more."""
        with self.entered(), open("/proc/sys/net/ipv4/tcp_orphan_retries", "w") as setting:
            setting.write("1")
        closing = ["--tcp", "--no-header", "state", "fin-wait-1"]
        until(lambda: not system("ss", f"--net={self.name}", *closing) or time.sleep(0.3))

    def thaw(self):
        signal_each(self.processes(), psutil.Process.resume)

    def power_off(self):
        """Nothing gets to react."""
        while frozen := self.freeze():
            kill_at_once(frozen)


def signal_each(processes, action):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            action(process)


def kill_at_once(processes):
    """None gets to react to another's death."""
    for action in (psutil.Process.suspend, psutil.Process.kill):
        signal_each(processes, action)


class Network:
    def __init__(self):
        need_root("ip", "nft", "nsenter")
        mark = os.urandom(4)
        self._name, self._subnet, self._hosts = f"cj-{mark.hex()}", f"10.{mark[0]}", []
        self.router = Host(self._name, None)
        with self.router.entered(), open("/proc/sys/net/ipv4/ip_forward", "w") as setting:
            setting.write("1")
        self._nft(_RULES)

    def add_host(self):
        number = len(self._hosts)
        gateway, port = f"{self._subnet}.{number}.1", f"to{number}"
        self._hosts.append(host := Host(f"{self._name}-{number}", f"{self._subnet}.{number}.2"))
        self.router.ip(
            f"link add {port} type veth peer name eth0 netns {host.name}",
            f"address add {gateway}/24 dev {port}",
            f"link set {port} up",
        )
        host.gateway = gateway
        host.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up", f"route add default via {gateway}")
        return host

    def cut(self, host):
        """Packets between it and other hosts vanish without a word. The router itself still reaches it."""
        self._nft(f"add element inet cuts hosts {{ {host.address} }}")

    def mend(self, host):
        self._nft(f"delete element inet cuts hosts {{ {host.address} }}")

    def close(self):
        for host in self._hosts:
            host.power_off()
        for host in (*self._hosts, self.router):
            system("ip", "netns", "delete", host.name)

    def _nft(self, rules):
        system("ip", "netns", "exec", self.router.name, shutil.which("nft", path=_SEARCH_PATH), "-f", "-", feed=rules)
