"""The Resource View API: the ledger over HTTP, in the protocol of OpenStack's Placement.

There is one module for each noun. A handler parses its input, runs a small function on the cache through the
loop, and serialises what that returned. Records are immutable, so they may be read off the loop.
"""
