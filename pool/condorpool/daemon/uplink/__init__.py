"""A daemon's side of the collector: publishing its own ads, and following those of others."""

from condorpool.daemon.uplink.feed import MAIN, Feed
from condorpool.daemon.uplink.member import Member
from condorpool.daemon.uplink.uplink import Uplink

__all__ = ["MAIN", "Feed", "Member", "Uplink"]
