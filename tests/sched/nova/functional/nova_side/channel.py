"""This process's end of the pipes to the runner."""

import json
import os
import sys
import threading


class Channel:
    def __init__(self):
        self._input, self._output = sys.stdin, os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # whatever Nova prints must not be taken for a message
        self._turn = threading.Lock()

    def obey(self, handlers):
        """Between orders the turn is held, so that a thread that outlives its test cannot speak."""
        self._turn.acquire()
        while order := self._receive():
            self._turn.release()
            result = handlers[order.pop("do")](**order)
            self._turn.acquire()
            self._send({"result": result})

    def ask(self, what, on_get=None, **arguments):
        """Call a method of `RoostSide`. `on_get` answers what Roost asks of Neutron meanwhile."""
        with self._turn:
            self._send({"do": what, **arguments})
            while "get" in (answer := self._receive()):
                self._send({"result": on_get(answer["get"])})
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer["result"]

    def _send(self, message):
        self._output.write(json.dumps(message) + "\n")
        self._output.flush()

    def _receive(self):
        return json.loads(self._input.readline() or "{}")
