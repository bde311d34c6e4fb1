"""TensorFlow Serving's REST predict and status calls, on aiohttp."""

import asyncio
import logging
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
from aiohttp import web

from keras_onn.serving.answering import Answerer
from keras_onn.serving.rest import parse

__all__ = ["Server"]

MOST_BYTES = 64_000_000  # Of a request.
MOST_REQUESTS = 64  # That are arriving, waiting or being answered.
UPLOAD_SECONDS = 30
DRAIN_SECONDS = 60
VERSION = "1"

logger = logging.getLogger("keras_onn")


class Server:
    """Serves one model, as version 1 of `name`."""

    def __init__(self, answerer: Answerer, name: str) -> None:
        self._answerer, self._name = answerer, name
        self._requests, self._is_draining = 0, False
        self._threads = ThreadPoolExecutor(MOST_REQUESTS)

    async def run(self, host: str, port: int) -> None:
        """Until SIGTERM or SIGINT; then it answers the requests that it has taken."""
        app = web.Application(client_max_size=MOST_BYTES, middlewares=[_errors_as_json])
        for model in ("/v1/models/{name}", "/v1/models/{name}/versions/{version}"):
            app.add_routes(
                [web.post(f"{model}:predict", self._predict), web.get(model, self._status)]
            )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        self._answerer.answer([np.zeros((64, 64, 3), "uint8")])  # The first answer is slow.
        loop, stopped = asyncio.get_running_loop(), asyncio.Event()
        with suppress(NotImplementedError):  # On Windows, where Ctrl-C stops it at once.
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, stopped.set)
        await runner.setup()
        try:
            await (site := web.TCPSite(runner, host, port)).start()
            address = f"[{host}]" if ":" in host else host
            url = f"http://{address}:{runner.addresses[0][1]}/v1/models/{self._name}:predict"
            logger.info("Serving at %s", url)
            await stopped.wait()
            await site.stop()
            await self._drain()
        finally:
            await runner.cleanup()
            self._threads.shutdown()

    async def _drain(self) -> None:
        """aiohttp's own shutdown would stop reading an upload that is under way."""
        self._is_draining, clock = True, asyncio.get_running_loop().time
        logger.info("Stopping once the open requests are answered.")
        deadline = clock() + DRAIN_SECONDS
        while self._requests and clock() < deadline:
            await asyncio.sleep(0.05)

    async def _status(self, request: web.Request) -> web.Response:
        self._check(request)
        status = {"error_code": "OK", "error_message": ""}
        version = {"version": VERSION, "state": "AVAILABLE", "status": status}
        return web.json_response({"model_version_status": [version]})

    async def _predict(self, request: web.Request) -> web.Response:
        self._check(request)
        if (request.content_length or 0) > MOST_BYTES:
            raise web.HTTPRequestEntityTooLarge(MOST_BYTES, request.content_length or 0)
        if self._requests >= MOST_REQUESTS:
            raise web.HTTPServiceUnavailable(text="The queue is full. Try again shortly.")
        self._requests += 1
        try:
            try:
                # Parsing here, one request at a time, bounds the memory that JSON's lists take.
                question = parse(await asyncio.wait_for(request.read(), UPLOAD_SECONDS))
            except TimeoutError:
                raise web.HTTPRequestTimeout(
                    text=f"The upload took over {UPLOAD_SECONDS} s."
                ) from None
            except (ValueError, ConnectionError, web.RequestPayloadError) as error:
                raise web.HTTPBadRequest(text=str(error)) from None
            work = self._threads.submit(self._answerer.answer, question.uploads)
            return web.json_response(question.reply(await asyncio.wrap_future(work)))
        finally:
            self._requests -= 1

    def _check(self, request: web.Request) -> None:
        path = request.match_info
        if (path["name"], path.get("version", VERSION)) != (self._name, VERSION):
            raise web.HTTPNotFound(text=f"This server has only version {VERSION} of {self._name}.")
        if self._is_draining:
            raise web.HTTPServiceUnavailable(text="The server is stopping.")


@web.middleware
async def _errors_as_json(request: web.Request, handler: Any) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPError as error:
        return web.json_response({"error": error.text}, status=error.status)
    except Exception:
        logger.exception("A request failed.")
        return web.json_response({"error": "The model failed. See the server's log."}, status=500)
