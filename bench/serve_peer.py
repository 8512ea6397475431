"""The serving peer: torch_peer.py's compiled model behind aiohttp, with simple batching.

Usage: serve_peer.py NAME:BATCH PORT   Compiles one of the zoo's encoders, and then answers
/v2/models/NAME/infer on loopback for requests of one row in binary. Requests that arrive
during a run form the next, which is padded to BATCH. Without a GPU the model runs as it is.
"""

import asyncio
import json
import socket
import sys
from collections.abc import Callable

import numpy as np
import torch
import torch._inductor.config as inductor
import zoo
from aiohttp import web
from numpy.typing import NDArray
from torch_peer import capture

HEADER_LENGTH = "Inference-Header-Content-Length"

Row = dict[str, NDArray[np.int64]]


class Model:
    """Computes `result` from `staged`, both in host memory, between `start` and `is_done`."""

    @torch.no_grad()
    def __init__(self, name: str, batch: int) -> None:
        model, self.staged = zoo.build(name, batch)
        self.batch = batch
        self.start: Callable[[], object]
        self.is_done: Callable[[], bool]
        if torch.cuda.is_available():
            self.compile(model)
        else:
            self.result = model(**self.staged)
            self.start, self.is_done = lambda: self.result.copy_(model(**self.staged)), lambda: True

    def compile(self, model: torch.nn.Module) -> None:
        inductor.freezing = True
        self.staged = {name: x.pin_memory() for name, x in self.staged.items()}
        inputs = [x.cuda() for x in self.staged.values()]
        self.compiled = torch.compile(model.cuda().half(), dynamic=False)  # owns the weights that the graph reads
        graph, output = capture(self.compiled, inputs)
        self.result = torch.empty(output.shape, dtype=output.dtype, pin_memory=True)
        done = torch.cuda.Event()

        def start() -> None:
            for target, source in zip(inputs, self.staged.values(), strict=True):
                target.copy_(source, non_blocking=True)
            graph.replay()
            self.result.copy_(output, non_blocking=True)
            done.record()

        self.start, self.is_done = start, done.query


class Batcher:
    def __init__(self, name: str, model: Model) -> None:
        self.name, self.model = name, model
        self.queue: asyncio.Queue[tuple[Row, asyncio.Future[bytes]]] = asyncio.Queue()

    async def work(self) -> None:
        staged, result = {name: x.numpy() for name, x in self.model.staged.items()}, self.model.result.numpy()
        while True:
            jobs = [await self.queue.get()]
            while len(jobs) < self.model.batch and not self.queue.empty():
                jobs.append(self.queue.get_nowait())
            for index, (row, _) in enumerate(jobs):
                for name, values in row.items():
                    staged[name][index] = values
            self.model.start()
            while not self.model.is_done():
                await asyncio.sleep(0)  # the loop reads the next requests meanwhile, and no thread has to wake
            for (_, answer), values in zip(jobs, result[: len(jobs)].astype(np.float32), strict=True):
                if not answer.done():
                    answer.set_result(values.tobytes())

    async def infer(self, request: web.Request) -> web.Response:
        body, offset = await request.read(), int(request.headers[HEADER_LENGTH])
        row: Row = {}
        for given in json.loads(body[:offset])["inputs"]:
            size = given["parameters"]["binary_data_size"]
            row[given["name"]] = np.frombuffer(body, np.int64, size // 8, offset)
            offset += size
        answer: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self.queue.put_nowait((row, answer))
        data = await answer
        output = {"name": "y", "datatype": "FP32", "shape": [1, len(data) // 4], "parameters": {"binary_data_size": len(data)}}
        text = json.dumps({"model_name": self.name, "outputs": [output]}).encode()
        return web.Response(body=text + data, headers={HEADER_LENGTH: str(len(text))})


async def live(_: web.Request) -> web.Response:
    return web.Response(body=b'{"live":true}', content_type="application/json")


async def serve(name: str, model: Model, listener: socket.socket) -> None:
    batcher, app = Batcher(name, model), web.Application()
    app.add_routes([web.get("/v2/health/live", live), web.post(f"/v2/models/{name}/infer", batcher.infer)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=1024).start()
    print(f"the peer for {name} is ready, on {type(asyncio.get_running_loop()).__module__}", flush=True)
    await batcher.work()


def main(case: str, port: str) -> None:
    try:
        from uvloop import run
    except ImportError:
        from asyncio import run
    name, batch = case.split(":")
    torch.set_grad_enabled(False)
    listener = socket.create_server(("127.0.0.1", int(port)))  # a client that waits on it learns at once if compiling fails
    run(serve(name, Model(name, int(batch)), listener))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
