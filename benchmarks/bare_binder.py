"""The upper bound for any scheduler: posts bindings, 64 at a time, with no watch, decision or log."""

import asyncio
import json
import ssl
import sys
from itertools import cycle
from pathlib import Path

import aiohttp
import msgspec
import uvloop

CONCURRENCY = 64


async def main(kubeconfig: str) -> None:
    config = json.loads(Path(kubeconfig).read_text())
    cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
    tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    connector = aiohttp.TCPConnector(ssl=tls)
    async with aiohttp.ClientSession(
        cluster["server"], connector=connector, headers=headers, raise_for_status=True
    ) as session:

        async def list_metadata(kind: str) -> list[dict]:
            async with session.get(f"/api/v1/{kind}") as response:
                return [item["metadata"] for item in msgspec.json.decode(await response.read())["items"]]

        assignments = zip(await list_metadata("pods"), cycle(await list_metadata("nodes")))

        async def bind_pods() -> None:
            for pod, node in assignments:
                body = {"metadata": {"name": pod["name"]}, "target": {"kind": "Node", "name": node["name"]}}
                path = f"/api/v1/namespaces/{pod['namespace']}/pods/{pod['name']}/binding"
                async with session.post(path, data=msgspec.json.encode(body)) as response:
                    await response.read()

        await asyncio.gather(*(bind_pods() for _ in range(CONCURRENCY)))
    await asyncio.Future()  # keep running, so that its CPU time and memory can be read


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
