"""The schedd's handlers: a module for each kind of conversation."""
