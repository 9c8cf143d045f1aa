"""docs/how-to/switch-from-nova.md, followed on the real Nova of tests/sched/nova/test_real_cloud.py."""

from roost.testing.cloud import write_config
from tests.docs.reader import Reader
from tests.docs.shell import Shell
from tests.rig.ports import free_port
from tests.sched.nova.control_plane import consumers, merged, placement


class NovaSwitch(Reader):
    """Roost takes Placement's port, which stands for the change of endpoint."""

    def __init__(self, cloud):
        self._cloud, self._first_port, self._spare_port = cloud, free_port(), free_port()
        ours = {
            "rabbit://roost:PASSWORD@broker.example.org:5672/roost": cloud.deployment.transport_url,
            "mariadb://roost:PASSWORD@db.example.org/roost": cloud.deployment.database_url,
            "0.0.0.0:8778": f"127.0.0.1:{self._first_port}",
            "roost.example.org:8778": f"127.0.0.1:{self._first_port}",
            "placement.example.org:8778": f"127.0.0.1:{cloud.placement_port}",
            "placement.example.org:8779": f"127.0.0.1:{self._spare_port}",
        }
        super().__init__("switch-from-nova", Shell(cloud.folder / "machine"), ours, systemctl=self._systemctl)
        self.shell.env["no_proxy"] = "*"
        self.shell.write("/etc/nova/nova.conf", cloud.conf.read_text())
        self.shell.stand_in("openstack", f'[ "$*" = "token issue -f value -c id" ] && echo {cloud.token}')
        self._file = self.shell.write("/etc/roost/roost.conf", "")

    def cut_over(self):
        self._configure(self.settings("[database]"), self._cloud.roost_settings())
        self.through("placement-api")
        self._configure(self._settings, self.settings("[nova]"), {"DEFAULT": {"debug": True}})
        self.through("doctor")

    def go_back(self):
        cloud = self._cloud
        self._start_placement(self._spare_port)
        self.shell.env["ROOST_VIEW_URL"] = f"http://127.0.0.1:{cloud.placement_port}"
        self.through("disable --now roost-scheduler")
        cloud.kill("placement")
        self._start_placement(cloud.placement_port)
        self.through("nova-scheduler")

    def _configure(self, *layers):
        self._settings = merged(*layers)
        write_config(self._file, self._settings)

    def _start_placement(self, port):
        self._cloud.start("placement", "serve", "placement.wsgi.api", port, 1, 8)
        self._cloud.until(lambda: bool(placement(port, "/")))

    def _systemctl(self, *words):
        cloud, deployment = self._cloud, self._cloud.deployment
        match words:
            case "enable", "--now", "roost-scheduler":
                deployment.add("scheduler", "standby", settings=self._settings).expect()
            case "restart", "roost-scheduler":
                deployment.daemons["standby"].stop()
                cloud.schedulers = []
                for name, port in zip(cloud.scheduler_names, (cloud.placement_port, free_port()), strict=False):
                    settings = merged(self._settings, {"scheduler": {"bind": f"127.0.0.1:{port}"}})
                    cloud.schedulers.append(deployment.add("scheduler", name, settings=settings))
                    deployment.urls[name] = f"http://127.0.0.1:{port}"
                for scheduler in cloud.schedulers:
                    scheduler.expect()
            case "disable", "--now", "roost-scheduler":
                for scheduler in cloud.schedulers:
                    scheduler.stop()
            case "disable", "--now", "nova-scheduler":
                cloud.kill("scheduler")
            case "enable", "--now", "nova-scheduler":
                cloud.start_service("scheduler", "scheduler")
                cloud.until(lambda: consumers(cloud.transport_url, "scheduler") > 0)
            case "disable", "--now", "placement-api":
                cloud.kill("placement")
            case _:
                raise AssertionError(f"systemctl {words}")
