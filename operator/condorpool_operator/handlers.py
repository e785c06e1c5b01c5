"""The Kopf handlers. Kopf only logs in, and watches the kinds that are few for the `Controller`.

There are only event handlers. They add no finalizer and store nothing on a pool, so a pool can be
deleted while the operator is down.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import kopf
from kubernetes.aio.client import Configuration

from condorpool.spec import API_GROUP
from condorpool_operator import names
from condorpool_operator.controller import Controller
from condorpool_operator.kube.api import TIMEOUT
from condorpool_operator.kube.objects import LABELLED, Kind


def registry_for(controller: Controller, on_pool: Callable[[], object]) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def log_in(**details: Any) -> kopf.ConnectionInfo | None:
        if account := kopf.login_with_service_account(**details):
            # Kopf would go by name, and the cluster's DNS may have died with the last leader.
            return dataclasses.replace(account, server=Configuration.get_default().host)
        return kopf.login_with_kubeconfig(**details)

    async def on_event(*, event: kopf.RawEvent, param: Any = None, **_: Any) -> None:
        body, deleted = dict(event["object"]), event["type"] == "DELETED"
        if param is Kind.POOL:
            on_pool()
        controller.notice(param, body, deleted)

    for kind in (Kind.POOL, *LABELLED):
        kopf.on.event(*_selector(kind), id=kind.plural, param=kind, registry=registry)(on_event)
    return registry


def kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # it would need rights over namespaces and CRDs
    settings.posting.enabled = False
    settings.networking.request_timeout = settings.networking.connect_timeout = TIMEOUT
    settings.watching.connect_timeout = TIMEOUT
    settings.watching.chunk_size = 500
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.persistence.finalizer = f"{API_GROUP}/finalizer"
    settings.persistence.progress_storage = kopf.AnnotationsProgressStorage(prefix=API_GROUP)
    settings.persistence.diffbase_storage = kopf.AnnotationsDiffBaseStorage(prefix=API_GROUP)
    for kind in LABELLED:
        settings.watching.label_selectors[_selector(kind)] = names.POOL
    return settings


def _selector(kind: Kind) -> tuple[str, str, str]:
    group, _, version = kind.api_version.rpartition("/")
    return group, version, kind.plural
