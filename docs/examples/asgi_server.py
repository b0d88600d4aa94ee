"""An ASGI server under asyncio that swaps in new weights as a trainer publishes them.

While its node restarts, it answers with the weights that it has, and then goes on from the newest.

It needs a running node, and `pip install hypercorn`. Run as a script, it also plays the trainer and a caller.
To serve for real: `hypercorn asgi_server:app`, or any other ASGI server.
"""

import asyncio
import json
import socket
import urllib.request

import numpy as np

import trionode.asyncio

NAME = "weights/latest"


class App:
    def __init__(self) -> None:
        self.model = None

    async def __call__(self, scope, receive, send) -> None:
        if scope["type"] == "lifespan":
            await self.live(receive, send)
        else:
            await self.answer(send)

    async def live(self, receive, send) -> None:
        await receive()  # the server is starting
        async with trionode.asyncio.connect(reconnect=True) as client, asyncio.TaskGroup() as tasks:
            following = tasks.create_task(self.follow(client))
            await send({"type": "lifespan.startup.complete"})
            await receive()  # the server is stopping
            following.cancel()
        await send({"type": "lifespan.shutdown.complete"})

    async def follow(self, client: trionode.asyncio.Client) -> None:
        async with client.watch(NAME) as versions:
            async for ref in versions:
                try:
                    # The watch will not give this version again, so wait however long the node is away.
                    self.model = await client.get(ref, wait=True)
                except (trionode.ObjectLostError, trionode.PeerUnreachableError) as error:
                    print(f"keeping the old weights until the next version: {error}")

    async def answer(self, send) -> None:
        model = self.model  # this request keeps one version, whatever arrives meanwhile
        if model is None:
            status = 503
            body = {"step": None}
        else:
            status = 200
            body = {"step": model["step"], "output": float(model["weights"][:100].sum())}
        await send({"type": "http.response.start", "status": status, "headers": []})
        await send({"type": "http.response.body", "body": json.dumps(body).encode()})


app = App()


def ask(url: str) -> dict:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url) as response:
            return json.load(response)
    except urllib.error.HTTPError as not_ready:
        return json.load(not_ready)


async def train_and_ask(url: str) -> None:
    async with trionode.asyncio.connect() as trainer:
        for step in 1, 2, 3:
            weights = np.full(1_000_000, step, "f4")
            await trainer.put({"step": step, "weights": weights}, name=NAME, replace=True)
            while (answer := await asyncio.to_thread(ask, url))["step"] != step:
                await asyncio.sleep(0.01)
            assert answer["output"] == 100 * step
            print(answer)


async def main() -> None:
    from hypercorn.asyncio import serve
    from hypercorn.config import Config

    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    config = Config()
    config.bind = [f"fd://{listener.detach()}"]
    finished = asyncio.Event()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(serve(app, config, shutdown_trigger=finished.wait))
        await train_and_ask(url)
        finished.set()


if __name__ == "__main__":
    asyncio.run(main())
