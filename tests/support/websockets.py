"""A blocking WebSocket client."""

import asyncio
import json
from contextlib import contextmanager

import aiohttp


@contextmanager
def websocket(address, path, token, *, as_browser=False, tls=None):
    """Connect, and yield a function that returns the next message, or None at the end."""
    with asyncio.Runner() as runner:

        async def start():
            return aiohttp.ClientSession()

        async def connect():
            url = f"{'wss' if tls else 'ws'}://{address}{path}"
            if as_browser:
                return await session.ws_connect(url, protocols=("bearer", token), ssl=tls or True)
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            return await session.ws_connect(url, headers=headers, ssl=tls or True)

        def receive():
            message = runner.run(link.receive(timeout=90))
            return json.loads(message.data) if message.type is aiohttp.WSMsgType.TEXT else None

        session = runner.run(start())
        try:
            link = runner.run(connect())
            yield receive
        finally:
            runner.run(session.close())


def http_status(address, path, token, **options):
    """Return the HTTP status of a WebSocket handshake: 101 if it succeeds."""
    try:
        with websocket(address, path, token, **options):
            return 101
    except aiohttp.WSServerHandshakeError as error:
        return error.status
