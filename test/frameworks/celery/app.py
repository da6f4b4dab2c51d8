import os
import sys

from celery import Celery, Task, chord

COPY: str = os.environ["COPY"]

app = Celery("app", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])


@app.task(bind=True)
def invoice(self: Task, sender: str, failures: int = 0) -> str:
    if self.request.retries < failures:
        raise self.retry(exc=RuntimeError(f"failing on purpose in {COPY}"), countdown=0.1, max_retries=1)
    return f"from {sender} by {COPY} on attempt {self.request.retries + 1}"


@app.task
def join(parts: list[str]) -> str:
    return ", ".join(parts)


def enqueue() -> None:
    invoice.apply_async([COPY], task_id="plain")
    invoice.apply_async([COPY], task_id="delayed", countdown=1)
    invoice.apply_async([COPY, 1], task_id="retried")
    invoice.apply_async([COPY, 2], task_id="failed")


def results() -> None:
    for name in ("plain", "delayed", "retried", "failed"):
        result = app.AsyncResult(name)
        value = result.get(propagate=False)
        print(name, result.state, value)
    print("chord", chord([invoice.s(COPY), invoice.s(COPY)])(join.s()).get())
    # A broadcast goes by pub/sub, and is lost on a worker that has not yet subscribed.
    while not (replies := app.control.ping(timeout=0.5)):
        pass
    print("workers", *(name for reply in replies for name in reply))


if __name__ == "__main__":
    if sys.argv[1] == "work":
        app.worker_main(["worker", "--concurrency=2", "--task-events", f"--hostname=worker@{COPY}"])
    else:
        {"enqueue": enqueue, "results": results}[sys.argv[1]]()
