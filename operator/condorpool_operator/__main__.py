"""The operator's entry point. A replica stands by, leads at most once, and then exits."""

import asyncio
import gc
import logging
import os
import signal
import sys
from contextlib import suppress
from typing import Any, NoReturn, cast

import kopf
from kubernetes.aio import client, config

from condorpool.classad.budget import DAEMON_STEPS, Budget
from condorpool.daemon.logs import configure_logs
from condorpool.errors import Error
from condorpool.version import VERSION
from condorpool_operator import startup
from condorpool_operator.controller import Controller
from condorpool_operator.endpoints import serve_endpoints
from condorpool_operator.handlers import kopf_settings, registry_for
from condorpool_operator.kube.api import Api, ApiError
from condorpool_operator.leadership import Leadership
from condorpool_operator.options import Options
from condorpool_operator.replica import Replica

CRD_PERIOD = 10.0
GC_THRESHOLD = 20_000
"""Allocations between two sweeps. Decoding a single pod makes hundreds, and no cycle."""

log = logging.getLogger(__name__)


async def operate(options: Options, replica: Replica) -> NoReturn:
    _cancel_on_signals()
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        config.load_incluster_config()  # type: ignore[no-untyped-call]
    else:
        await config.load_kube_config()  # type: ignore[no-untyped-call]
    unbounded = client.Configuration.get_default_copy()
    unbounded.connection_pool_maxsize = 0  # each pool has a watch
    api, ready = Api(client.ApiClient(), client.ApiClient(unbounded)), asyncio.Event()
    controller, leadership = Controller(api, options), Leadership(client.ApiClient, replica)
    status = 1
    try:
        await serve_endpoints(ready)
        await startup.wait_for_api(api, replica)
        ready.set()
        await startup.wait_for_leaseless(api, replica)
        await startup.wait_for_crd(api, options)
        await leadership.win()
        await startup.wait_for_crd(api, options)
        await _lead(controller, replica)
    except asyncio.CancelledError:
        status = 0
    except Error as error:
        log.error("%s; exiting, to start afresh", error)
    except Exception:
        log.exception("the operator failed")
    await controller.stop()
    leadership.resign()
    os._exit(status)  # Kopf's tasks must not run again, now that another may lead


async def _lead(controller: Controller, replica: Replica) -> None:
    saw_pool = asyncio.Event()
    tasks = await kopf.spawn_tasks(
        registry=registry_for(controller, saw_pool.set),
        settings=kopf_settings(),
        standalone=True,
        identity=cast(Any, replica.name),  # or Kopf looks up our user, who may have no name
        clusterwide=not controller.options.namespaces,
        namespaces=controller.options.namespaces,
    )
    _cancel_on_signals()  # Kopf has taken them, and would hold on to the Lease for seconds
    checking = asyncio.create_task(_check_discovery(controller, saw_pool))
    done, _ = await asyncio.wait([*tasks, checking], return_when=asyncio.FIRST_COMPLETED)
    causes = [task.exception() for task in done if not task.cancelled()]
    if any(map(_is_not_found, causes)):
        raise Error("the CRD has been deleted")
    raise next(filter(None, causes), Error("Kopf has stopped"))


async def _check_discovery(controller: Controller, saw_pool: asyncio.Event) -> None:
    """Kopf asks only once which kinds there are, and the answer may lack a CRD that is new."""
    misses = 0
    while not saw_pool.is_set():
        if misses == 3:
            raise Error("there are pools, but no watch shows them")
        with suppress(ApiError):
            pools = await startup.some_pools(controller.api, controller.options)
            misses = misses + 1 if pools else 0
        await asyncio.sleep(CRD_PERIOD)
    await asyncio.Event().wait()


def _is_not_found(error: BaseException | None) -> bool:
    return getattr(error, "status", None) == 404


def _cancel_on_signals() -> None:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGTERM, signal.SIGINT):
        task.get_loop().add_signal_handler(number, task.cancel)


def main() -> None:
    try:
        options = Options.read(os.environ)
    except Error as error:
        sys.exit(str(error))
    configure_logs("operator", as_json=options.json_logs)
    Budget.steps = DAEMON_STEPS
    logging.getLogger("kopf").setLevel(logging.WARNING)
    for handler in logging.root.handlers:  # `_lead` says it in one line
        handler.addFilter(lambda line: not (line.exc_info and _is_not_found(line.exc_info[1])))
    log.info("condorpool %s serves %s", VERSION, ", ".join(options.namespaces) or "the cluster")
    gc.freeze()  # or each full sweep would go through all that was imported
    gc.set_threshold(GC_THRESHOLD)
    asyncio.run(operate(options, Replica.read(os.environ)))


if __name__ == "__main__":
    main()
