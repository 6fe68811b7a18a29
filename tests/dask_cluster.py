"""A real Dask cluster on loopback. Run as a program, this file is one of its processes."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


class Cluster:
    """A scheduler that has no Gatewright, and workers that cannot open anything under `hidden`."""

    def __init__(self, folder, hidden):
        self.folder, self.hidden, self.workers = folder, hidden, []
        folder.mkdir(exist_ok=True)
        self.scheduler = self._start("missing", "scheduler", "--port=0", "--scheduler-file=scheduler.json")

    def __enter__(self):
        file = self.folder / "scheduler.json"
        try:
            wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        except BaseException:
            self.__exit__()
            raise
        self.address = json.loads(file.read_text())["address"]
        return self

    def __exit__(self, *exception):
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()

    def add_workers(self, count, gatewright="same", threads=1):
        """Returns once they have joined. `gatewright` is "same", "missing" or "other"."""
        options = "--no-nanny", f"--nthreads={threads}", f"--local-directory={self.folder}"
        added = [self._start(gatewright, "worker", self.address, *options) for _ in range(count)]
        self.workers += added
        wait_until(lambda: {worker.pid for worker in added} <= set(self.ask(os.getpid).values()))

    def ask(self, function):
        """What the function returns in each worker."""
        import distributed

        with distributed.Client(self.address, set_as_default=False) as client:
            return client.run(function)

    def busy(self):
        """The process ids of the workers that are running a task."""
        answers = self.ask(lambda dask_worker: (os.getpid(), len(dask_worker.active_keys)))
        return [pid for pid, tasks in answers.values() if tasks]

    def _start(self, gatewright, *arguments):
        with (self.folder / "log.txt").open("a") as log:
            command = [sys.executable, "-P", __file__, self.hidden, gatewright, *arguments, *LOOPBACK]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def serve(hidden, gatewright, *arguments):
    def guard(event, values):
        if event == "open" and not isinstance(values[0], int):
            if Path(os.fsdecode(values[0])).is_relative_to(hidden):
                raise FileNotFoundError(2, "No such file or directory", values[0])
        elif event in ("socket.connect", "socket.bind") and values[1][0] != "127.0.0.1":
            raise SystemExit(f"{values[1]} is not loopback")

    sys.addaudithook(guard)
    if gatewright == "missing":
        sys.modules["gatewright"] = None
    elif gatewright == "other":
        __import__("gatewright").__version__ = "0.0.1"
    from dask.__main__ import main

    sys.argv = ["dask", *arguments]
    main()


if __name__ == "__main__":
    serve(*sys.argv[1:])
