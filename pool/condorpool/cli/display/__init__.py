"""How the tools show ads. Nothing here talks to a pool."""
