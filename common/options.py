"""The options that more than one daemon reads."""

import socket
from collections.abc import Mapping, Sequence

from oslo_config import cfg

Options = Mapping[str, Sequence[cfg.Opt]]
"""Options by the name of their section."""

SHARED: Options = {
    "DEFAULT": [
        cfg.StrOpt(
            "host",
            default=socket.gethostname(),
            sample_default="<this machine's name>",
            help="The name under which this daemon is reached by RPC, and that of an agent's own node.",
        ),
        cfg.StrOpt("state_path", default="/var/lib/roost", help="The folder for an agent's journal and guests."),
        cfg.FloatOpt("report_interval", default=60.0, min=0.05, max=86400, help="Seconds between a node's snapshots."),
    ],
    "database": [
        cfg.StrOpt(
            "connection",
            secret=True,
            help="The database of schedulers and conductors: postgresql://USER:PASSWORD@HOST/NAME, "
            "mariadb://USER:PASSWORD@HOST/NAME or sqlite:////PATH. Agents never open it.",
        ),
    ],
    "scheduler": [
        cfg.IntOpt(
            "max_attempts",
            default=3,
            min=1,
            max=100,
            deprecated_opts=[cfg.DeprecatedOpt("scheduler_max_attempts", group="DEFAULT")],
            help="The most nodes that one build tries. A selection has one alternate fewer than this.",
        ),
    ],
    "api": [
        cfg.StrOpt(
            "auth_strategy",
            default="token",
            choices=["token", "keystone", "noauth2"],
            help="How HTTP callers prove who they are. The conductor takes Roost's own tokens under every strategy. "
            "noauth2 is for test suites, and binds only to loopback.",
        ),
        cfg.StrOpt("tls_cert_file", help="A PEM certificate chain. With it, both HTTP ports speak only HTTPS."),
        cfg.StrOpt("tls_key_file", help="The certificate's PEM key, with no passphrase, unless it is in that file."),
    ],
    "upgrade_levels": [
        cfg.StrOpt(
            "roost",
            help="The highest RPC version to send, such as 1.0. By default it is this release's. An upgrade from "
            "the first release needs no cap.",
        ),
    ],
}
