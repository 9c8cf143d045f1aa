"""A bus that loses, repeats, delays and reorders, and lets other processes run while a caller waits."""

from contextlib import suppress

from roost.common.errors import RoostError, Unavailable

NEVER_LATE = {"fence_node", "remove_node"}
"""An operator says these only while the node is off. To deliver one later would make that a lie."""


class Network:
    def __init__(self, chance, route, meanwhile, rewrite):
        """`route` gives the function that serves a topic and server. `rewrite` may change any message."""
        self._chance = chance
        self._route = route
        self._meanwhile = meanwhile
        self._rewrite = rewrite
        self.late = []

    def call(self, topic, server, name, context, arguments, timeout_s):
        chance, message = self._chance, (topic, server, name, context, arguments)
        if chance.strikes("message lost", name):
            raise Unavailable("no answer")
        if name not in NEVER_LATE:
            if chance.strikes("message delayed", name):
                self.late.append(message)
                raise Unavailable("no answer")
            if chance.strikes("message repeated", name):
                self.late.append(message)
            self._meanwhile()
        answer = self._deliver(*message)
        self._meanwhile()
        if chance.strikes("answer lost", name):
            raise Unavailable("no answer")
        return answer

    def cast(self, topic, server, name, context, arguments):
        chance, message = self._chance, (topic, server, name, context, arguments)
        if chance.strikes("message lost", name):
            return
        delayed = chance.strikes("message delayed", name)
        if delayed or chance.strikes("message repeated", name):
            self.late.append(message)
        if not delayed:
            with suppress(RoostError):
                self._deliver(*message)

    def deliver_late(self):
        """Any one of the messages that are still on their way. Nobody waits for its answer."""
        if self.late:
            message = self.late.pop(self._chance.randrange(len(self.late)))
            self._chance.note("late message", message[2], message[1] or "")
            with suppress(RoostError):
                self._deliver(*message)

    def _deliver(self, topic, server, name, context, arguments):
        answer = self._route(topic, server)(name, context, self._rewrite(name, arguments))
        return self._rewrite(f"answer to {name}", answer)
