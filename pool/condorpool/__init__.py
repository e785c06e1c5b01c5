"""HTCondor-style high-throughput computing."""
