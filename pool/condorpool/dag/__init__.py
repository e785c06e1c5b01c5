"""Workflows in DAGMan's language.

`parser` reads files into a `graph`, and `scheduler` decides what happens next; neither does I/O.
`launch` makes a `plan`, and `runner`, which the user's courier keeps alive, carries it out, noting
each step in a `journal`.
"""
