"""The reconcile step that stores and renews a pool's CA and credentials.

The Secrets are read once. After that they follow the keyring, so one that is deleted or edited is
put back as it was.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache

from condorpool.spec import PoolSpec
from condorpool.wire.settings import Settings
from condorpool_operator import names
from condorpool_operator.decide import keyring
from condorpool_operator.decide.keyring import AUTHORITY_FILE, Credential, Keyring, Trust
from condorpool_operator.kube.objects import Kind, Pod, secret_files
from condorpool_operator.kube.ownership import is_ours
from condorpool_operator.reconcile.context import Context
from condorpool_operator.render import children

MAX_REFRESHES = 50
"""In one pass."""

_STEPS = {
    "Introducing": "a new CA is now trusted beside the old one",
    "Retiring": "every certificate now comes from the new CA",
    "Settled": "the old CA is no longer trusted",
}


class Keys:
    """Loads the keyring from its Secrets, renews it, and stores it."""

    def __init__(self, context: Context) -> None:
        self.ring: Keyring | None = None
        self._context = context

    async def load(self) -> None:
        if self.ring:
            return
        context, owner = self._context, self._context.owner
        # Not from the cache: a CA that merely lost its label must not be replaced.
        stored = await context.api.get(Kind.SECRET, owner.namespace, owner.child("ca"))
        if stored and is_ours(stored, owner):
            trust = Trust.read(secret_files(stored).get(AUTHORITY_FILE, ""))
            credentials = {
                owner.part(name): credential
                for name, secret in context.cache[Kind.SECRET].items()
                if is_ours(secret, owner) and (credential := Credential.read(secret_files(secret)))
            }
            self.ring = Keyring(trust, credentials)

    async def renew(
        self,
        spec: PoolSpec,
        groups: set[str],
        on_demand: Mapping[str, str],
        settings: Settings | None,
    ) -> Keyring | None:
        """None if the CA could not be stored: nothing may then be made from it."""
        context, policy, now = self._context, spec.certificates, datetime.now(UTC)
        ring = self.ring or Keyring(keyring.new_trust(policy, now), {})
        trust = keyring.next_trust(ring.trust, policy, now, self._taken_up(ring, settings))
        if not await context.writer.apply(children.authority_secret(context.owner, trust)):
            return None
        if settings and not self.ring:
            message = "the pool's CA was deleted, so it gets a new one, and all new credentials"
            await context.writer.event("AuthorityReplaced", message, warning=True)
        wanted = keyring.holders(spec, groups, on_demand)
        self.ring = keyring.renewed(ring._replace(trust=trust), wanted, policy, now)
        if trust.phase != ring.trust.phase:
            await context.writer.event("Rotating", _STEPS[trust.phase])
        return self.ring

    async def store(self, ring: Keyring, settings: Settings) -> None:
        owner, writer = self._context.owner, self._context.writer
        secrets = [
            children.credential_secret(owner, ring, who, settings) for who in ring.credentials
        ]
        await writer.apply_all(Kind.SECRET, secrets, keep=[owner.child("ca")])

    async def refresh_volumes(self, ring: Keyring) -> None:
        """Annotate pods with an old credential, so that the kubelet syncs their volume at once."""
        stale = [
            (pod, wanted)
            for pod, loaded, wanted in self._digests(ring)
            if loaded and wanted not in (loaded, pod.marked_credential)
        ]
        for pod, wanted in stale[:MAX_REFRESHES]:
            changes = {"metadata": {"annotations": {names.CREDENTIAL: wanted}}}
            await self._context.writer.patch(Kind.POD, pod.name, changes)

    def _taken_up(self, ring: Keyring, settings: Settings | None) -> bool:
        view = self._context.view
        if ring.trust.phase == "Settled" or not (settings and view.complete):
            return False
        return (
            settings.trust == ring.trust.bundle
            and all(ad.integer("ConfigGeneration") == settings.generation for ad in view.ads())
            and all(loaded == wanted for _, loaded, wanted in self._digests(ring))
        )

    def _digests(self, ring: Keyring) -> list[tuple[Pod, str, str]]:
        """Each running pod, the credential that it says it has loaded, and the one it should."""
        context, view = self._context, self._context.view
        ads = {
            "collector-0": view.collector,
            "negotiator-0": view.daemons.get("negotiator"),
            **view.daemons,
            **{context.owner.part(name): worker.ad for name, worker in view.workers.items()},
        }
        digests, wanted = [], cache(ring.digest)
        for pod in context.pods.values():
            part = context.owner.part(pod.name)
            ad, holder = ads.get(part), part.rpartition("-")[0]
            if pod.running and holder in ring.credentials:
                digests.append((pod, ad.text("CredentialDigest") if ad else "", wanted(holder)))
        return digests
