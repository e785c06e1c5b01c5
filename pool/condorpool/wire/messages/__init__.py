"""The protocol, a module for each pair of parties."""
