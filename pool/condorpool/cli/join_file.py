"""`kubectl condor join-file`: write out what a worker outside the cluster needs to join."""

import argparse
import sys

from condorpool.client.kube import cache
from condorpool.client.kube.discovery import locate
from condorpool.client.kube.objects import Secret
from condorpool.client.kube.selection import Selection, selected
from condorpool.errors import Error


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="kubectl condor join-file",
        description="Write a site's join file. It holds a key: keep it private.",
        epilog="example: kubectl condor join-file lab lab.join; "
        "then, at the site: condorpool worker --join lab.join",
    )
    parser.add_argument("site", help="an entry of the pool's spec.sites")
    parser.add_argument("file", nargs="?", help="by default, standard output")
    options = parser.parse_args(argv)
    content = _join_file(options.site)
    if options.file:
        cache.write(options.file, content)
    else:
        sys.stdout.buffer.write(content)
    return 0


def _join_file(site: str) -> bytes:
    kubectl, pool = locate(selected() or Selection())
    name, sites = pool.metadata.name, [entry.name for entry in pool.spec.sites]
    if site not in sites:
        raise Error(
            f"pool {name} has no site {site!r}; spec.sites has {', '.join(sites) or 'none'}"
        )
    for secret in kubectl.get(Secret, "secret", f"{name}-site-{site}"):
        if content := secret.data.get("join"):
            return content
    raise Error(
        f"the join file of {site} is not made yet: it needs spec.expose, and its Services an "
        "address; `kubectl condor doctor` may say more"
    )
