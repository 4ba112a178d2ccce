"""Binds the sidecar's ports, and explains a failure to."""

from __future__ import annotations

import errno
import ipaddress
import socket
from dataclasses import dataclass

from crewtrace.errors import CrewtraceError
from crewtrace.text import one_line


@dataclass(frozen=True)
class Address:
    ip: ipaddress.IPv4Address | ipaddress.IPv6Address

    @classmethod
    def of(cls, host: str) -> Address:
        try:
            found = socket.getaddrinfo(host.strip(" []"), None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise CrewtraceError(
                f"--host '{one_line(host)}' is not an address. Give one with no scheme or port,"
                " such as 127.0.0.1, or 0.0.0.0 for every interface"
            ) from None
        ips = (ipaddress.ip_address(each[4][0]) for each in found)
        return cls(min(ips, key=lambda ip: ip.version))

    def at(self, port: int) -> str:
        return f"[{self.ip}]:{port}" if self.ip.version == 6 else f"{self.ip}:{port}"

    def listen(self, port: int, option: str) -> socket.socket:
        is_v6 = self.ip.version == 6
        try:
            listener = socket.create_server(
                (str(self.ip), port),
                family=socket.AF_INET6 if is_v6 else socket.AF_INET,
                dualstack_ipv6=is_v6 and self.ip.is_unspecified,
            )
        except (OSError, ValueError) as error:
            raise self.refusal(port, option, error) from None
        # Connections inherit it. Without it each answer with a body waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def refusal(self, port: int, option: str, error: Exception) -> CrewtraceError:
        advice = {
            errno.EADDRINUSE: "another program has the port, perhaps another sidecar or a"
            f" collector. Stop it, or choose another with {option}",
            errno.EACCES: f"the port needs privileges. Choose one above 1023 with {option}",
            errno.EADDRNOTAVAIL: "this machine does not have that address. Check --host",
        }.get(getattr(error, "errno", 0), str(error))
        return CrewtraceError(f"cannot listen on {self.at(port)}: {advice}")
