"""`python -m farm.engine.worker`: one batch job's, or one laptop's, Dask workers.

It imports the job once and then forks a single-threaded worker for each core, replacing any that
crashes. Dask's nannies would import everything again in each process, and run the user's script.
"""

import argparse
import asyncio
import gc
import json
import logging
import os
import select
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import NoReturn

from farm.threads import use_one_thread

_CANNOT_JOIN = 69  # EX_UNAVAILABLE
_SECONDS_TO_JOIN = 120


def main() -> None:
    args = _parse_arguments()
    use_one_thread()
    gc.disable()
    import dask
    import distributed  # noqa: F401 (before the fork)

    import farm.engine.driver  # noqa: F401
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
    """A job may start while one driver hands over to the next."""
    deadline = time.monotonic() + _SECONDS_TO_JOIN
    while not path.exists():
        if time.monotonic() > deadline:
            sys.exit(f"{path} is not there: the driver has stopped, or this node does not see that folder")
        time.sleep(0.5)
    with path.open() as file:
        if os.fstat(file.fileno()).st_uid != os.getuid():
            sys.exit(f"{path} belongs to another user, whose scheduler must not be obeyed")
        return file.read()


def _supervise(contact: dict[str, str], args: argparse.Namespace) -> NoReturn:
    """Keep the workers up until one loses its scheduler, or the local driver closes our input."""
    lifeline, held = os.pipe()
    children: set[int] = set()
    while True:
        while len(children) < args.processes:
            if (child := os.fork()) == 0:
                os.close(held)
                _work(contact, args, lifeline)
            children.add(child)
        driver_gone = select.select([0] if args.contact == "-" else [], [], [], 0.1)[0]
        child, status = os.waitpid(-1, os.WNOHANG)
        children.discard(child)
        code = os.waitstatus_to_exitcode(status)
        if driver_gone or (child and code == _CANNOT_JOIN):
            for other in children:
                os.kill(other, signal.SIGKILL)  # safe at any moment: a block's mark comes last
                os.waitpid(other, 0)
            os._exit(0 if driver_gone else _CANNOT_JOIN)
        if child:
            print(f"worker {child} ended with status {code}; starting another", file=sys.stderr, flush=True)


def _work(contact: dict[str, str], args: argparse.Namespace, lifeline: int) -> NoReturn:
    def die_with_parent() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()
    try:
        asyncio.run(_serve(contact, args))
    except BaseException:
        traceback.print_exc()
        print(f"cannot work for the driver at {contact['address']}; check `interface`", file=sys.stderr)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(_CANNOT_JOIN)


async def _serve(contact: dict[str, str], args: argparse.Namespace) -> None:
    from distributed import Security, Worker

    from farm.engine.clusters.scheduler import LOOPBACK

    cert, key = contact["cert"], contact["key"]
    security = Security(require_encryption=True, tls_ca_file=cert, tls_worker_cert=cert, tls_worker_key=key)
    worker = await Worker(
        contact["address"],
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
    worker.http_server.stop()
    # Closing waits for a running block, which no driver is left to want.
    while worker.status.name in ("running", "paused"):
        await asyncio.sleep(0.5)


if __name__ == "__main__":
    main()
