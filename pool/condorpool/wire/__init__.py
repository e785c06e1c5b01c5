"""How daemons and tools talk: length-prefixed MessagePack over mutual TLS 1.3.

`messages` is the protocol. `connection` and `listener` carry it for daemons, `blocking` for tools.
Nothing is imported here, so that a command pays only for the parts it uses.
"""
