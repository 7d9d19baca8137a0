"""The actor on a worker, and the calls that actors pass down a tree and merge on the way up."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import pickle
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import xxhash
from distributed import get_worker
from distributed.protocol import to_serialize

from ooboost.cluster.workplace import Workplace
from ooboost.errors import OOBoostError, ResourceError
from ooboost.progress import called_off


@dataclass(frozen=True)
class Branch:
    """An actor, and those that it passes a call on to."""

    address: str
    key: str
    below: Sequence[Branch] = ()


@dataclass(frozen=True)
class Call:
    # It rises with each loss, so that a call from before cannot arrive late and do harm.
    epoch: int
    # Pickled functions of the actor's state. The last one's result is the answer.
    steps: Sequence[bytes]
    # Joins an answer and that of a later branch. It may write over the first.
    merge: Callable[[Any, Any], Any]
    below: Sequence[Branch] = ()
    # Whether earlier calls are to be cut short.
    is_last: bool = False


@dataclass(frozen=True)
class Reply:
    """A step's error comes as a value, so whatever Dask raises is a failure of the cluster."""

    answer: Any = None
    error: BaseException | None = None


async def send(connect: Callable[[str], Any], branch: Branch, call: Call) -> Reply:
    """As an actor's handle would, but that hangs on some failures, and cannot be cancelled."""
    own = to_serialize(replace(call, below=branch.below))
    sent = await connect(branch.address).actor_execute(
        actor=branch.key, function="call", args=[own]
    )
    if sent["status"] != "OK":
        raise sent["exception"]
    reply: Reply = sent["result"]
    return reply


async def merge_replies(pending: Sequence[Any], merge: Callable[[Any, Any], Any]) -> Reply:
    """In order, so the error is the one that a single process would have met first."""
    tasks = list(map(asyncio.ensure_future, pending))
    try:
        answer = None
        for index, task in enumerate(tasks):
            reply: Reply = await task
            if reply.error is not None:
                return reply
            answer = merge(answer, reply.answer) if index else reply.answer
        return Reply(answer)
    finally:
        for task in tasks:
            # Asking for an error keeps it out of the log.
            task.cancel() or task.cancelled() or task.exception()


@functools.cache
def code_signature() -> str:
    """Functions travel by name, so every process must have the same ones."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return xxhash.xxh3_64_hexdigest(b"".join(each.read_bytes() for each in files))


@dataclass(frozen=True)
class HostToBe:
    """Unpickling it makes a `Host`.

    As bytes, it needs no ooboost on the scheduler. And a worker without ooboost fails only that
    task, where it would shut down over a function that it cannot import.
    """

    make_state: Callable[[Workplace], Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return Host, (self.make_state, code_signature())


class Host:
    """It has its own thread. A worker has one for all actors, on which two jobs could deadlock."""

    def __init__(self, make_state: Callable[[Workplace], Any], signature: str) -> None:
        worker = get_worker()
        if signature != code_signature():
            raise ResourceError(f"The worker {worker.address} has another version of ooboost.")
        self._connect, self._epoch = worker.rpc, 0
        self._is_over = threading.Event()
        self._thread = ThreadPoolExecutor(1, "ooboost", called_off.set, (self._is_over,))
        self._state = make_state(Workplace(worker.address, worker.memory_manager.memory_limit or 0))

    async def call(self, call: Call) -> Reply:
        if call.epoch < self._epoch:
            return Reply(error=ResourceError("The call is out of date."))
        self._epoch = call.epoch
        if call.is_last:
            self._is_over.set()
        if not call.steps:
            return Reply()
        own = asyncio.get_running_loop().run_in_executor(self._thread, self._run, call.steps)
        below = [send(self._connect, branch, call) for branch in call.below]
        return await merge_replies([own, *below], call.merge)

    def _run(self, steps: Sequence[bytes]) -> Reply:
        try:
            return Reply([pickle.loads(step)(self._state) for step in steps][-1])
        except BaseException as error:
            # One that cannot travel would look like a lost worker.
            portable: BaseException = RuntimeError(repr(error))
            with contextlib.suppress(Exception):
                portable = pickle.loads(pickle.dumps(error))
            if not isinstance(error, OOBoostError):
                portable.add_note(f"On a worker:\n{traceback.format_exc()}")
            return Reply(error=portable)
