"""A job's actors, as its driver sees them: asked together or singly, and replaced when lost."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import functools
import itertools
import operator
import pickle
import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator, Mapping, Sequence
from typing import Any

import cloudpickle
from distributed.actor import ProxyRPC
from distributed.comm import get_address_host

from ooboost.blocks import Result
from ooboost.cluster.connection import connecting
from ooboost.cluster.host import Branch, Call, HostToBe, merge_replies, send
from ooboost.cluster.workplace import Company, Workplace
from ooboost.errors import OOBoostError, ParameterError, ResourceError, RowsLostError
from ooboost.params import Params
from ooboost.progress import logger
from ooboost.resources import Resources
from ooboost.signals import unwinding_on_termination

Step = Callable[[Any], Any]

# No process takes answers from more than this many others.
FAN_IN = 4
# For a first worker, and for one that is restarted, before a survivor takes its share.
PATIENT_SECONDS, RESTART_SECONDS = 30.0, 10.0
_POLLING_SECONDS = 0.25
_TICK_SECONDS, _TICKS_BEFORE_WARNING = 0.01, 1500
_MOST_LOSSES_IN_A_ROW = 3


def pickled(step: Step) -> bytes:
    try:
        return bytes(cloudpickle.dumps(step))
    except Exception as error:
        raise ParameterError(
            f"On a cluster, your own objective and metrics must be picklable ({error})."
        ) from None


def tree_of(leaves: Sequence[Branch]) -> list[Branch]:
    """Its branches are runs of the leaves, each led by its first, so answers merge in order."""
    bounds = dict.fromkeys(len(leaves) * index // FAN_IN for index in range(FAN_IN + 1))
    return [
        dataclasses.replace(leaves[start], below=tree_of(leaves[start + 1 : stop]))
        for start, stop in itertools.pairwise(bounds)
    ]


@contextlib.contextmanager
def hiring(
    params: Params, resources: Resources, make_state: Callable[[Workplace], Any]
) -> Iterator[Crew]:
    """The state has a `workplace`, and a `close`."""
    with unwinding_on_termination(), connecting(params, resources) as client:
        crew = Crew(client, params, make_state)
        try:
            yield crew
        finally:
            crew.keep([])


class Crew:
    """An actor is hired when it is first needed, inside `surviving`."""

    def __init__(self, client: Any, params: Params, make_state: Callable[[Workplace], Any]) -> None:
        self._client, self._recipe = client, pickle.dumps(HostToBe(make_state))
        self._epoch, self._deferred = 0, list[bytes]()
        self._futures: dict[str, Any] = {}
        threads = self._await_workers(
            lambda live: len(live) >= (params.workers or 1), PATIENT_SECONDS
        )
        if len(threads) < (params.workers or 1):
            raise ResourceError(
                f"The cluster has {len(threads)} workers, and the job needs {params.workers or 1}."
            )
        self._actors = [self._new_actor(each) for each in sorted(threads)[: params.workers]]
        self.n_threads = params.n_threads or min(threads[each.address] for each in self._actors)
        self._own_params = Params(
            memory=params.memory, work_dir=params.work_dir, n_threads=self.n_threads
        )
        self._is_settled = False

    def __len__(self) -> int:
        return len(self._actors)

    def keep(self, indices: Sequence[int]) -> None:
        """Lets the other actors go."""
        leaving = [each for index, each in enumerate(self._actors) if index not in indices]
        self._actors, self._is_settled = [self._actors[index] for index in indices], False
        self._dismiss(leaving)

    def defer(self, step: Step) -> None:
        """For every actor, along with the next question. That saves a round trip."""
        self._deferred.append(pickled(step))

    def ask(self, step: Step, merge: Callable[[Any, Any], Any] = operator.iadd) -> Any:
        """Every actor's answer, merged in order. By default, lists join and arrays add."""
        steps, self._deferred = [*self._deferred, pickled(step)], []
        call = Call(self._epoch, steps, merge)
        return self._answer([(branch, call) for branch in tree_of(self._actors)], merge)

    def ask_each(self, steps: Mapping[int, Step]) -> list[Any]:
        """A step of its own for each of some actors."""
        calls = [
            (self._actors[index], Call(self._epoch, [pickled(_listed(step))], operator.iadd))
            for index, step in steps.items()
        ]
        return list(self._answer(calls, operator.iadd)) if calls else []

    def surviving(self, work: Callable[[], Result], restore: Callable[[], object]) -> Result:
        """After a loss, new actors step in, and `restore` comes before the work is repeated."""
        for n_losses in itertools.count():
            try:
                if n_losses:
                    self._recover(restore)
                elif not self._is_settled:
                    self._settle()
                return work()
            except _Lost as loss:
                if n_losses == _MOST_LOSSES_IN_A_ROW:
                    raise RowsLostError(
                        f"{loss} That makes {n_losses + 1} losses with no progress. If workers run "
                        "out of memory, lower memory."
                    ) from None
                logger.warning("%s Its work is being done again.", loss)
        raise AssertionError

    def _recover(self, restore: Callable[[], object]) -> None:
        self._replace_lost()
        try:
            self._settle()
            restore()
        except OOBoostError as error:
            raise RowsLostError(
                f"A worker was lost, and redoing its work failed. {error}"
            ) from None

    def _new_actor(self, address: str) -> Branch:
        return Branch(address, f"ooboost-{secrets.token_hex(8)}")

    def _settle(self) -> None:
        """Starts the actors that are new, and tells each what it may use."""
        new = [actor for actor in self._actors if actor.key not in self._futures]
        for actor in self._actors:
            if actor in new:
                own = {"key": actor.key, "workers": [actor.address], "actor": True}
                with self._reaching_the_scheduler():
                    future = self._client.submit(pickle.loads, self._recipe, **own)
                self._futures[actor.key] = future
        self._watch(self._starting())
        for actor in self._actors:
            if (future := self._futures[actor.key]).status == "error":
                if actor not in new or actor.address not in self._run(self._workers()):
                    raise _Lost(f"The worker {actor.address} is gone.")
                error = future.exception()
                if isinstance(error, OOBoostError):
                    raise error
                raise ResourceError(f"The worker {actor.address} cannot run ooboost: {error!r}.")
        addresses = [actor.address for actor in self._actors]
        on_machine = Counter(map(get_address_host, addresses))
        newcomers = [actor.address for actor in new]
        company = [
            Company(
                addresses.count(each), newcomers.count(each), on_machine[get_address_host(each)]
            )
            for each in addresses
        ]
        steps = (functools.partial(_settle, self._own_params, each) for each in company)
        self.ask_each(dict(enumerate(steps)))
        self._is_settled = True

    async def _starting(self) -> None:
        for tick in itertools.count():
            late = [each.address for each in self._actors if not self._futures[each.key].done()]
            if not late:
                return
            if tick == _TICKS_BEFORE_WARNING:
                logger.warning("Waiting for a free thread on %s", ", ".join(late))
            await asyncio.sleep(_TICK_SECONDS)

    def _replace_lost(self) -> None:
        self._epoch, self._deferred, self._is_settled = self._epoch + 1, [], False
        lost = self._run(self._find_lost())
        self._dismiss([self._actors[index] for index in lost], politely=False)
        suspects = {self._actors[index].address for index in lost}
        loads = Counter(each.address for at, each in enumerate(self._actors) if at not in lost)
        live = self._await_workers(
            lambda live: len(live.keys() - loads.keys()) >= len(lost), RESTART_SECONDS, suspects
        )
        live = live or self._await_workers(bool, PATIENT_SECONDS - RESTART_SECONDS, suspects)
        if not live:
            raise RowsLostError("The cluster has lost all its workers.")
        for index in lost:
            address = min(sorted(live), key=loads.__getitem__)
            self._actors[index] = self._new_actor(address)
            loads[address] += 1

    async def _find_lost(self) -> list[int]:
        """A call without steps is answered at once, however busy its actor is."""

        async def is_lost(actor: Branch) -> bool:
            try:
                await self._watching(send(self._connect, actor, call), [actor])
            except _Lost:
                return True
            return False

        call = Call(self._epoch, [], operator.iadd)
        found = await asyncio.gather(*map(is_lost, self._actors))
        return [index for index, each in enumerate(found) if each]

    def _dismiss(self, actors: Sequence[Branch], politely: bool = True) -> None:
        """Closing frees their memory and files now, and not when the collector comes."""

        async def close() -> None:
            call = Call(self._epoch, [pickled(_close)], operator.iadd, is_last=True)
            sent = (send(self._connect, each, call) for each in actors if each.key in self._futures)
            await asyncio.wait_for(asyncio.gather(*sent, return_exceptions=True), 1)

        if politely and actors:
            with contextlib.suppress(TimeoutError, RowsLostError):
                self._run(close())
        for actor in actors:
            if (future := self._futures.pop(actor.key, None)) is not None:
                future.release()

    def _connect(self, address: str) -> Any:
        client = self._client
        return (
            client.rpc(address) if client.direct_to_workers else ProxyRPC(client.scheduler, address)
        )

    def _answer(
        self, calls: Iterable[tuple[Branch, Call]], merge: Callable[[Any, Any], Any]
    ) -> Any:
        reply = self._watch(merge_replies([send(self._connect, *each) for each in calls], merge))
        if reply.error is not None:
            raise reply.error
        return reply.answer

    def _watch(self, work: Coroutine[Any, Any, Result]) -> Result:
        return self._run(self._watching(work, self._actors))

    async def _watching(
        self, work: Coroutine[Any, Any, Result], actors: Sequence[Branch]
    ) -> Result:
        """Dask would try a dead worker for half a minute, and wait on a frozen one for ever."""
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=_POLLING_SECONDS))[0]:
                live = await self._workers()
                for actor in (each for each in actors if each.address not in live):
                    raise _Lost(f"The worker {actor.address} is gone.")
            if (error := task.exception()) is not None:
                raise _Lost(f"A worker has stopped answering ({error!r}).")
            return task.result()
        finally:
            task.cancel()

    async def _workers(self) -> dict[str, int]:
        """With their threads."""
        with self._reaching_the_scheduler():
            asking = asyncio.ensure_future(self._client.scheduler.ncores())
            deadline = time.monotonic() + PATIENT_SECONDS
            while not (await asyncio.wait([asking], timeout=_POLLING_SECONDS))[0]:
                if self._client.status != "running" or time.monotonic() > deadline:
                    asking.cancel()
                    raise TimeoutError
            return dict(asking.result())

    @contextlib.contextmanager
    def _reaching_the_scheduler(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise RowsLostError(f"The Dask scheduler has stopped answering ({error!r}).") from None

    def _await_workers(
        self, suffice: Callable[[Any], bool], seconds: float, suspects: Collection[str] = ()
    ) -> dict[str, int]:
        """A suspect counts only if it answers. The scheduler may list it dead, or restarted."""

        async def usable() -> dict[str, int]:
            live = await self._workers()
            for address in live.keys() & set(suspects):
                try:
                    await asyncio.wait_for(self._connect(address).keys(), 1)
                except OSError:
                    del live[address]
            return live

        deadline = time.monotonic() + seconds
        while not suffice(live := self._run(usable())) and time.monotonic() < deadline:
            time.sleep(_POLLING_SECONDS)
        return live

    def _run(self, work: Coroutine[Any, Any, Result]) -> Result:
        """In the client's thread. A client that closes stops its loop, and so is looked at too."""
        future = None
        try:
            while self._client.status in ("running", "connecting"):
                future = future or asyncio.run_coroutine_threadsafe(
                    work, self._client.loop.asyncio_loop
                )
                if concurrent.futures.wait([future], _POLLING_SECONDS).done:
                    return future.result()
            raise RowsLostError("The Dask client has been closed, or has lost its scheduler.")
        finally:
            if future is None:
                work.close()
            else:
                future.cancel()


class _Lost(Exception):
    """It ends in `Crew.surviving`."""


def _listed(step: Step) -> Step:
    return lambda state: [step(state)]


def _settle(params: Params, company: Company, state: Any) -> None:
    state.workplace.settle(params, company)


def _close(state: Any) -> None:
    state.close()
    state.workplace.leave()
