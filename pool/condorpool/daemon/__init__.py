"""What every daemon has: a command line, settings, a credential, a log and a link to the pool."""
