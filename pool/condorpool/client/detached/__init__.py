"""Detached work: a directory's copy on the user's access point, and what moves between the two.

`tree` reads and writes either directory, `changes` decides what moves, `protocol` is spoken with
`condorpool.access.copies`, and `copy` puts these together.
"""
