"""Jobs for arq, whose worker claims each with WATCH and MULTI."""

import asyncio
import os
import sys
from typing import Any

from arq import Retry, create_pool, run_worker
from arq.connections import RedisSettings
from arq.jobs import Job

COPY: str = os.environ["COPY"]

settings = RedisSettings.from_dsn(os.environ["REDIS_URL"])
settings.conn_timeout = 60


async def invoice(context: dict[str, Any], sender: str, failures: int = 0) -> str:
    if context["job_try"] <= failures:
        raise Retry(defer=0.1)
    return f"from {sender} by {COPY} on attempt {context['job_try']}"


async def enqueue() -> None:
    server = await create_pool(settings)
    await server.enqueue_job("invoice", COPY, _job_id="plain")
    await server.enqueue_job("invoice", COPY, _job_id="delayed", _defer_by=0.5)
    await server.enqueue_job("invoice", COPY, 1, _job_id="retried")
    print("duplicate", await server.enqueue_job("invoice", COPY, _job_id="plain"))
    print("queued", len(await server.queued_jobs()))
    await server.aclose()


async def results() -> None:
    server = await create_pool(settings)
    for name in ("plain", "delayed", "retried"):
        print(name, await Job(name, server).result(poll_delay=0.05))
    print("results", len(await server.all_job_results()))  # It lists them with KEYS.
    await server.aclose()


if __name__ == "__main__":
    if sys.argv[1] == "work":
        run_worker({"functions": [invoice], "redis_settings": settings, "poll_delay": 0.05})
    else:
        asyncio.run({"enqueue": enqueue, "results": results}[sys.argv[1]]())
