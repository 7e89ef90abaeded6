"""The web port's listener, in a process that has run out of descriptors."""

import asyncio
import os
import resource
import socket
from contextlib import contextmanager

from aiohttp import web

from quorumex.cluster.settings import Address
from quorumex.gateway.transport.web_listener import WebListener
from quorumex.ops.local.layout import free_base_port


@contextmanager
def no_free_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_it_pauses_while_it_has_no_descriptors_and_then_serves_who_waited(monkeypatch, caplog):
    attempts, accept = [], socket.socket.accept

    def counted(listening):
        attempts.append(asyncio.get_running_loop().time())
        return accept(listening)

    async def hello(_):
        return web.Response(text="hello")

    async def run():
        address, server = Address("127.0.0.1", free_base_port()), web.Server(hello)
        listener = WebListener(server, address, None, max_connections=10)
        waiting = socket.create_connection((address.host, address.port))
        with no_free_descriptors():
            while len(attempts) < 3:
                await asyncio.sleep(0)
        reader, writer = await asyncio.open_connection(sock=waiting)
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        answer = await reader.read()
        writer.close()
        listener.close()
        await server.shutdown()
        return answer

    monkeypatch.setattr(socket.socket, "accept", counted)
    assert asyncio.run(run()).endswith(b"hello")
    assert attempts[2] - attempts[0] >= 0.15  # A lower bound: safe on any machine.
    assert caplog.text.count("Too many open files") == 1
