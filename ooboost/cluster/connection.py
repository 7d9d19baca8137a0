"""Finds or starts the cluster that a job has asked for."""

from __future__ import annotations

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from typing import Any

import dask
import distributed

from ooboost.errors import ParameterError, ResourceError
from ooboost.params import Params
from ooboost.progress import logger
from ooboost.resources import Resources, usable_cpus, writing_to
from ooboost.signals import deferring_signals

_LOOPBACK = "127.0.0.1"
_CONNECTING_SECONDS = 10
_LOCAL_SETTINGS = {
    # It would take the GIL every 10 ms.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    # At Dask's 64KB, every histogram that is sent would be faulted in anew.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


@contextlib.contextmanager
def connecting(params: Params, resources: Resources) -> Iterator[Any]:
    """Gives a client. Whatever it has started or opened, it ends."""
    if not isinstance(params.client, str | None):
        if params.client.asynchronous or params.client.status != "running":
            raise ParameterError(
                "client must be a running Dask client, and not an asynchronous one."
            )
        yield params.client
        return
    with contextlib.ExitStack() as opened:
        address = params.client
        if address is None:
            with deferring_signals():
                address = _start_cluster(params, resources, opened)
        # Elsewhere, only the scheduler may be within reach.
        settings = {"set_as_default": False, "direct_to_workers": params.client is None}
        try:
            client = distributed.Client(address, timeout=_CONNECTING_SECONDS, **settings)
        except (OSError, ValueError) as error:
            raise ResourceError(f"Cannot reach a Dask scheduler at {address}: {error}.") from None
        yield opened.enter_context(client)


def _start_cluster(params: Params, resources: Resources, opened: contextlib.ExitStack) -> str:
    assert params.workers is not None
    resources.scratch_file().close()
    with writing_to(resources.work_dir):
        folder = opened.enter_context(
            tempfile.TemporaryDirectory(prefix="ooboost-", dir=resources.work_dir)
        )
    logger.info("Starting %d workers on this machine", params.workers)
    try:
        with dask.config.set({**_LOCAL_SETTINGS, "temporary-directory": folder}):
            cluster = distributed.LocalCluster(
                n_workers=params.workers,
                threads_per_worker=params.n_threads or max(1, usable_cpus() // params.workers),
                host=_LOOPBACK,
                # Without an address, its HTTP server would take the port 8787 on every interface.
                dashboard_address=f"{_LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
                # The job's own budget does that.
                memory_limit=0,
                # Ctrl-C reaches every process of a terminal's job, and the driver ends these.
                preload=["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"],
                silence_logs=logging.CRITICAL,
            )
    except (OSError, RuntimeError) as error:
        raise ResourceError(
            f"The workers did not start ({error}). They import your script, so its own work must "
            'be under `if __name__ == "__main__":`.'
        ) from None
    return str(opened.enter_context(cluster).scheduler_address)
