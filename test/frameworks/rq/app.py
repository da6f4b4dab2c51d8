"""Jobs for RQ, whose worker forks for each, and has a scheduler beside it."""

import os
import sys
import time
from datetime import timedelta

from redis import Redis
from rq import Queue, Retry, Worker, get_current_job
from rq.command import send_shutdown_command
from rq.job import Job

COPY: str = os.environ["COPY"]

server = Redis.from_url(os.environ["REDIS_URL"])
default, low = Queue(connection=server), Queue("low", connection=server)


def invoice(sender: str, failures: int = 0) -> str:
    job = get_current_job()
    assert job is not None
    attempt = server.incr(f"attempts:{job.id}")
    if attempt <= failures:
        raise RuntimeError(f"failing on purpose in {COPY}")
    return f"from {sender} by {COPY} on attempt {attempt}"


def enqueue() -> None:
    plain = default.enqueue("app.invoice", COPY, job_id="plain")
    low.enqueue("app.invoice", COPY, job_id="dependent", depends_on=plain)
    low.enqueue_in(timedelta(seconds=1), "app.invoice", COPY, job_id="delayed")
    default.enqueue("app.invoice", COPY, 1, job_id="retried", retry=Retry(max=1))
    default.enqueue("app.invoice", COPY, 1, job_id="failed")
    print("queued", default.count, "deferred", low.deferred_job_registry.count, "scheduled", low.scheduled_job_registry.count)


def work() -> None:
    Worker([default, low], name="worker", connection=server).work(with_scheduler=True, logging_level="WARNING")


def results() -> None:
    for name in ("plain", "dependent", "delayed", "retried", "failed"):
        job = Job.fetch(name, connection=server)
        while not (job.is_finished or job.is_failed):
            time.sleep(0.05)
        result = job.latest_result(timeout=60)
        assert result is not None
        print(name, result.return_value or (result.exc_string or "").splitlines()[-1])
    print("workers", *(worker.name for worker in Worker.all(connection=server)))
    send_shutdown_command(server, "worker")  # By pub/sub, on a channel of the same name in both copies.
    while Worker.count(connection=server):
        time.sleep(0.05)
    print("stopped")


if __name__ == "__main__":
    {"enqueue": enqueue, "work": work, "results": results}[sys.argv[1]]()
