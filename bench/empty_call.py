"""An RPC server whose one method does nothing: the floor for any call on a broker."""

import sys
import threading

import oslo_messaging

from roost.common import config, errors
from roost.common.messaging import HANDLER_THREADS, set_library_defaults

TOPIC = "empty"


class Endpoint:
    def nothing(self, context):
        return None


def transport(url):
    set_library_defaults()
    return oslo_messaging.get_rpc_transport(config.load([]), url, [errors.__name__])


if __name__ == "__main__":
    target = oslo_messaging.Target(topic=TOPIC, server="bench")
    oslo_messaging.get_rpc_server(transport(sys.argv[1]), target, [Endpoint()]).start(
        override_pool_size=HANDLER_THREADS
    )
    print("ready", flush=True)
    threading.Event().wait()
