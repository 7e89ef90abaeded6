"""A blocking WebSocket client."""

import asyncio
import json
from contextlib import contextmanager

import aiohttp


class Link:
    """A connection. A call returns the next message, decoded if it is JSON, or None at the end."""

    def __init__(self, runner, link):
        self._runner, self._link = runner, link
        self.close_code = None

    def __call__(self):
        form, data, _ = self._runner.run(self._link.receive(timeout=90))
        if form is aiohttp.WSMsgType.CLOSE:
            self.close_code = data
        if form is aiohttp.WSMsgType.TEXT:
            return json.loads(data)
        return data if form is aiohttp.WSMsgType.BINARY else None

    def send(self, *messages):
        """Send each string as a text message, and any bytes as a binary one."""
        for message in messages:
            send = self._link.send_str if isinstance(message, str) else self._link.send_bytes
            self._runner.run(send(message))

    def stop_sending(self):
        """Begin the closing handshake."""
        self._runner.run(self._link.send_frame(b"", aiohttp.WSMsgType.CLOSE))


@contextmanager
def websocket(address, path, token, *, as_browser=False, tls=None, headers=None):
    """Connect, and yield the `Link`."""
    with asyncio.Runner() as runner:

        async def start():
            return aiohttp.ClientSession(headers=headers)

        async def connect():
            url = f"{'wss' if tls else 'ws'}://{address}{path}"
            if as_browser:
                return await session.ws_connect(url, protocols=("bearer", token), ssl=tls or True)
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            return await session.ws_connect(url, headers=headers, ssl=tls or True)

        session = runner.run(start())
        try:
            yield Link(runner, runner.run(connect()))
        finally:
            runner.run(session.close())


def http_status(address, path, token, **options):
    """Return the HTTP status of a WebSocket handshake: 101 if it succeeds."""
    try:
        with websocket(address, path, token, **options):
            return 101
    except aiohttp.WSServerHandshakeError as error:
        return error.status
