"""`python -m farm.engine.worker`: one batch job's, or one laptop's, Dask workers.

It imports the job once and then forks a single-threaded worker for each core, replacing any that
crashes. Dask's nannies would import everything again in each process, and run the user's script.
"""

import argparse
import asyncio
import gc
import json
import logging
import mmap
import os
import select
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

from farm.threads import use_one_thread

_CANNOT_JOIN = 69  # EX_UNAVAILABLE
_SECONDS_FOR_KEYS = 120
_SECONDS_TO_CONNECT = 30
_SECONDS_TO_JOIN = 90
_MOST_EARLY_DEATHS = 3  # in a row, for each process


def main() -> None:
    args = _parse_arguments()
    use_one_thread()
    gc.disable()
    import dask
    import distributed  # noqa: F401 (before the fork)

    import farm.engine.compute  # noqa: F401
    from farm.engine.clusters.scheduler import DASK_CONFIG
    from farm.kinds import job_class

    dask.config.set(DASK_CONFIG)
    logging.getLogger("distributed").setLevel(logging.WARNING)
    job_class(args.kind, args.import_folder)
    gc.freeze()  # what is imported stays, so later collections need not walk it
    gc.enable()
    line = sys.stdin.readline() if args.contact == "-" else _await_file(Path(args.contact))
    if line:
        _supervise(json.loads(line), args)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contact", help="file with the scheduler's address and keys, or - for standard input")
    parser.add_argument("--kind", required=True)
    parser.add_argument("--import-folder", type=Path)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--host")
    parser.add_argument("--interface")
    parser.add_argument("--local-directory", type=os.path.expandvars)
    return parser.parse_args()


def _await_file(path: Path) -> str:
    """The keys. Their file is empty while one driver hands over to the next."""
    from farm.store.files import present

    deadline = time.monotonic() + _SECONDS_FOR_KEYS
    while present(path) and time.monotonic() < deadline:
        with path.open() as file:
            if os.fstat(file.fileno()).st_uid != os.getuid():
                sys.exit(f"{path} belongs to another user, whose scheduler must not be obeyed")
            if line := file.read():
                return line
        time.sleep(0.5)
    sys.exit(f"there are no keys in {path}: the driver has stopped, or this node cannot see that folder")


def _supervise(contact: dict[str, str], args: argparse.Namespace) -> NoReturn:
    """Keep the workers up until one cannot join, or the local driver closes our input."""
    lifeline, held = os.pipe()
    children: dict[int, mmap.mmap] = {}  # each shares a byte with us, which it sets when it has joined
    early_deaths, outcome = 0, None
    while outcome is None:
        while len(children) < args.processes:
            joined = mmap.mmap(-1, 1)
            if (child := os.fork()) == 0:
                os.close(held)
                _work(contact, args, lifeline, joined)
            children[child] = joined
        if select.select([0] if args.contact == "-" else [], [], [], 0.1)[0]:
            outcome = 0
        elif (ended := os.waitpid(-1, os.WNOHANG))[0] in children:
            child, code = ended[0], os.waitstatus_to_exitcode(ended[1])
            print(f"worker {child} ended with status {code}", file=sys.stderr, flush=True)
            early_deaths = 0 if children.pop(child)[0] else early_deaths + 1
            if early_deaths > _MOST_EARLY_DEATHS * args.processes:
                print("workers keep dying before they join the driver", file=sys.stderr, flush=True)
                outcome = _CANNOT_JOIN
            elif code == _CANNOT_JOIN:
                outcome = code
    for child in children:
        os.kill(child, signal.SIGKILL)  # safe at any moment: a block's mark comes last
        os.waitpid(child, 0)
    os._exit(outcome)


def _work(contact: dict[str, str], args: argparse.Namespace, lifeline: int, joined: mmap.mmap) -> NoReturn:
    def die_with_parent() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    try:
        threading.Thread(target=die_with_parent, daemon=True).start()
        address = urlsplit(contact["address"])
        # Dask would go on knocking for minutes at a port that is closed or has no route.
        socket.create_connection((address.hostname, address.port or 0), _SECONDS_TO_CONNECT).close()
        # Not asyncio.run, whose clean-up waits for a running block that no driver is left to want.
        asyncio.new_event_loop().run_until_complete(_serve(contact, args, joined))
    except BaseException as error:
        advice = "it has stopped, or `interface` in the site file is wrong"
        print(f"cannot work for the driver at {contact['address']} ({error!r}): {advice}", file=sys.stderr)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0 if joined[0] else _CANNOT_JOIN)


async def _serve(contact: dict[str, str], args: argparse.Namespace, joined: mmap.mmap) -> None:
    from distributed import Security, Worker

    from farm.engine.clusters.base import worker_name
    from farm.engine.clusters.scheduler import LOOPBACK

    cert, key = contact["cert"], contact["key"]
    security = Security(require_encryption=True, tls_ca_file=cert, tls_worker_cert=cert, tls_worker_key=key)
    if args.contact == "-":
        node, job = socket.gethostname(), str(os.getppid())
    else:
        node, job = os.environ.get("SLURMD_NODENAME", socket.gethostname()), os.environ["SLURM_JOB_ID"]
    worker = await Worker(
        contact["address"],
        name=worker_name(node, job, os.getpid()),
        nthreads=1,
        security=security,
        host=args.host,
        interface=args.interface,
        local_directory=args.local_directory,
        death_timeout=_SECONDS_TO_JOIN,
        memory_limit=0,
        dashboard=False,
        dashboard_address=f"{LOOPBACK}:0",
    )
    joined[0] = 1
    worker.http_server.stop()
    while worker.status.name in ("running", "paused"):
        await asyncio.sleep(0.5)


if __name__ == "__main__":
    main()
