"""The HTTP/1.1 client for remote servers.

It is Trunkline's own, on the `httptools` parser, because a general client costs more for one request than
all the rest of a call, and cannot tell whether a request that failed was sent.
"""
