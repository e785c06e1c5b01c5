"""The commands, a module for each. `main` imports only the one that is run."""
