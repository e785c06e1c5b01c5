"""The negotiator: matches idle jobs with slots, and shares the pool between submitters.

`server` does all the I/O. It feeds what it hears to a `pool.Pool`, and sends on what `matching`
(who gets a free slot) and `rebalancing` (who gives one back) decide.
"""
