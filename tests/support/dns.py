"""A DNS server on loopback that counts its queries."""

import socketserver
import struct
import threading
from collections import Counter

import dns.exception
import dns.flags
import dns.message
import dns.rcode
import dns.rrset

NEGATIVE_TTL = 45


class DnsServer:
    """Answers from what was added, on UDP and TCP. `queries[name, type]` counts what was asked."""

    def __init__(self):
        self.queries = Counter()
        # By (name, type): a response code to give instead, or None for silence.
        self.faults = {}
        # When set, every query waits here, so that none is answered until enough have come.
        self.barrier = None
        self.soa = dns.rrset.from_text(".", 900, "IN", "SOA", f"ns.test. admin.test. 1 1 1 1 {NEGATIVE_TTL}")
        self._records = {}
        self._lock = threading.Lock()

    def add(self, name, kind, *values, ttl=300):
        self._records[name, kind] = dns.rrset.from_text(f"{name}.", ttl, "IN", kind, *values)

    def __enter__(self):
        def on_udp(request, client, _):
            if reply := self._reply(request[0], 512):
                request[1].sendto(reply, client)

        def on_tcp(connection, *_):
            with connection.makefile("rb") as stream:
                reply = self._reply(stream.read(*struct.unpack("!H", stream.read(2))), 65535)
            connection.sendall(struct.pack("!H", len(reply)) + reply)

        tcp = socketserver.ThreadingTCPServer(("127.0.0.1", 0), on_tcp)
        self._servers = [tcp, socketserver.ThreadingUDPServer(tcp.server_address, on_udp)]
        self.address = "{}:{}".format(*tcp.server_address)
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _reply(self, wire, size):
        query = dns.message.from_wire(wire)
        name, kind = query.question[0].name.to_text(omit_final_dot=True), query.question[0].rdtype.name
        with self._lock:
            self.queries[name, kind] += 1
        if self.barrier:
            self.barrier.wait(30)
        reply = dns.message.make_response(query, recursion_available=True)
        if (name, kind) not in self.faults:
            self._fill(reply, name, kind)
        elif self.faults[name, kind] is None:
            return None
        else:
            reply.set_rcode(self.faults[name, kind])
        return reply.to_wire(max_size=size, prefer_truncation=True)

    def _fill(self, reply, name, kind):
        if found := self._records.get((name, kind)):
            reply.answer.append(found)
        elif alias := self._records.get((name, "CNAME")):
            reply.answer.append(alias)
            self._fill(reply, alias[0].target.to_text(omit_final_dot=True), kind)
        else:
            reply.authority += [self.soa] if self.soa else []
            if not any(name == known for known, _ in self._records):
                reply.set_rcode(dns.rcode.NXDOMAIN)
