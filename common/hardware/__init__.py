"""Knows a device, CPU or page by what it is, whatever class or set the node now offers it under.

Amounts by provider and class are enough while a node stays as it was when its claims were made. These rules cover the
time after a change. They depend only on the node's description and its claims, so scheduler, agent and audit agree.
"""
