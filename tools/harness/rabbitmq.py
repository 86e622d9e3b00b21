"""RabbitMQ, with an Erlang port mapper of its own."""

import os
import shutil
import subprocess
import uuid

from amqp.exceptions import AMQPError
from kombu import Connection

from harness import binaries
from harness.ports import Port
from harness.process import Process
from harness.server import Server

# Celery's workers use both, and RabbitMQ is phasing them out.
_DEPRECATED_FEATURES = ["transient_nonexcl_queues", "global_qos"]

# Each run of `rabbitmqctl` costs a second of CPU. So one run does what `add_vhost` and `set_permissions` do,
# for several virtual hosts.
_HOSTS_AT_ONCE = 8
_ADD_HOSTS = """
    User = <<"guest">>, All = <<".*">>,
    [begin
        ok = rabbit_vhost:add(Host, User),
        ok = rabbit_auth_backend_internal:set_permissions(User, Host, All, All, All, User)
    end || Host <- [{hosts}]].
"""


class RabbitMQ(Server):
    def __init__(self) -> None:
        self._server = binaries.rabbitmq_server()
        super().__init__()
        self._epmd_port, self._distribution_port = Port(), Port()
        self._epmd: Process | None = None
        self._unused_hosts: list[str] = []
        self._path = f"{self._server.parent}{os.pathsep}{os.environ['PATH']}"
        settings = [f"listeners.tcp.1 = 127.0.0.1:{self.port}", f"max_message_size = {2**24}"]
        settings += [f"deprecated_features.permit.{name} = true" for name in _DEPRECATED_FEATURES]
        (self.folder / "rabbitmq.conf").write_text("\n".join(settings) + "\n")
        (self.folder / "plugins").write_text("[].\n")
        self._env = {
            "PATH": self._path,
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self._epmd_port),
            # Left alone, Erlang listens on every interface and starts an epmd that outlives it.
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": f"rabbit{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(self._distribution_port),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "rabbitmq-env.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
            # Idle schedulers would spin, and take the CPU from the processes under test.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
        }

    @property
    def url(self) -> str:
        return f"amqp://guest:guest@127.0.0.1:{self.port}//"

    def fresh_url(self) -> str:
        if not self._unused_hosts:
            hosts = [f"test_{uuid.uuid4().hex[:12]}" for _ in range(_HOSTS_AT_ONCE)]
            self.ctl("eval", _ADD_HOSTS.format(hosts=", ".join(f'<<"{host}">>' for host in hosts)))
            self._unused_hosts = hosts
        return f"amqp://guest:guest@127.0.0.1:{self.port}/{self._unused_hosts.pop()}"

    def ctl(self, *args: str) -> str:
        """Run `rabbitmqctl` on this server."""
        command = [str(self._server.with_name("rabbitmqctl")), *args]
        # A release's wrapper script may point HOME elsewhere, so the cookie is named outright.
        command += ["--erlang-cookie", (self.folder / ".erlang.cookie").read_text()]
        done = subprocess.run(command, env=self._env, capture_output=True, text=True, timeout=120)
        if done.returncode:
            raise RuntimeError(f"rabbitmqctl {args[0]} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def close(self) -> None:
        if self._epmd is not None:
            self._epmd.kill()
        super().close()
        self._epmd_port.release()
        self._distribution_port.release()

    def _launch(self) -> Process:
        if self._epmd is None:
            epmd = shutil.which("epmd", path=self._path) or "epmd"
            self._epmd = Process("epmd", [epmd], self.folder / "epmd.log", self._env)
        return Process(self.name, [self._server], self.folder / "server.log", self._env)

    def _answers(self) -> bool:
        try:
            with Connection(self.url, connect_timeout=2) as connection:
                connection.connect()
        except (OSError, AMQPError):
            return False
        return True
