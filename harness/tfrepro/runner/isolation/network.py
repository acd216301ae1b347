"""What altered work may connect to: its own processes, and services that are open to every user."""

import contextlib
import ipaddress
import os
import socket
import stat
import struct

_TCP_LISTEN = "0A"
# How Python, curl, wget and glibc say that there is no network, or no service on this machine's loopback.
OFFLINE_ERRORS = (
    "Network is unreachable",
    "Temporary failure in name resolution",
    "Name or service not known",
    "resolve host",
    "Connection refused",
)


class Reach:
    """Judges addresses by what was listening when it was made. A local port may be a tunnel or a proxy."""

    def __init__(self) -> None:
        self._ports = _listening_ports()
        self._sockets = set(map(os.path.realpath, bound_sockets()))

    def allows(self, address: bytes) -> bool:
        """`address` is a `struct sockaddr`."""
        (family,) = struct.unpack_from("H", address)
        if family == socket.AF_UNIX:
            path = os.path.realpath(os.fsdecode(address[2:].partition(b"\0")[0]))
            # A socket that is mounted into a container is in no table of that container's.
            existed = path in self._sockets or os.path.ismount(path)
            return not existed or is_open_to_all(path)
        if family not in (socket.AF_INET, socket.AF_INET6):
            return True
        (port,) = struct.unpack_from("!H", address, 2)
        host = ipaddress.ip_address(address[4:8] if family == socket.AF_INET else address[8:24])
        return port not in self._ports and _is_this_machine(family, host)


def bound_sockets() -> set[str]:
    """Return the paths of this machine's Unix sockets."""
    found = set()
    for row in _table("unix"):
        columns = row.split(maxsplit=7)
        if len(columns) == 8 and columns[7].startswith("/"):
            found.add(columns[7])
    return found


def is_open_to_all(path: str) -> bool:
    try:
        return bool(os.stat(path).st_mode & stat.S_IWOTH)
    except OSError:
        return False


def _listening_ports() -> set[int]:
    ports = set()
    for name in ("tcp", "tcp6", "udp", "udp6"):
        for row in _table(name):
            _, local, _, state, *_ = row.split()
            if state == _TCP_LISTEN or name.startswith("udp"):
                ports.add(int(local.rpartition(":")[2], 16))
    return ports


def _table(name: str) -> list[str]:
    with contextlib.suppress(OSError), open(f"/proc/net/{name}", errors="surrogateescape") as table:
        return table.read().splitlines()[1:]
    return []


def _is_this_machine(family: int, host: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    """A socket can be bound only to an address of this machine's."""
    try:
        with socket.socket(family) as trial:
            trial.bind((str(host), 0))
    except OSError:
        return False
    return not host.is_multicast
