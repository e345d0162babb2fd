"""Real servers for tests, each on 127.0.0.1 and a free port. `.ci/services` installs them.

with Postgres() as server:
    server.sql("create table ...")
    server.stop()   # as a crash would
    server.start()  # on the same port, with the same data
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path

from project import needs

HOST = "127.0.0.1"
INSTALLED = Path(os.environ.get("LEVADA_SERVICES", "/var/tmp/levada-services"))


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


class Server:
    account = None
    """Who runs a server that refuses to run as root."""
    stop_signal = signal.SIGKILL

    def __init__(self):
        self.port, self.process = free_port(), None
        self.url = f"http://{HOST}:{self.port}"

    def prepare(self):
        """Fills `folder`, and sets `command` and `environment`."""
        raise NotImplementedError

    def ready(self):
        raise NotImplementedError

    def __enter__(self):
        # Not pytest's folder, which only its owner may enter.
        self.folder, self.environment = Path(tempfile.mkdtemp(prefix="levada-test-")), {}
        self._user = self.account if os.geteuid() == 0 else None
        try:
            if self._user:
                shutil.chown(self.folder, self._user)
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        """Returns when the server answers. One that is running is left as it is."""
        if self.process is None:
            self.process = self._spawn(self.command)
        deadline = time.monotonic() + 180
        while not self.ready():
            assert self.process.poll() is None and time.monotonic() < deadline, self.log()
            time.sleep(0.05)

    def stop(self):
        if process := self.process:
            self.process = None
            process.send_signal(self.stop_signal)
            process.wait()

    def log(self):
        return (self.folder / "log").read_text(errors="replace")[-4000:]

    def _spawn(self, command):
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=os.environ | self.environment,
                user=self._user,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _answers(self, path):
        try:
            return self._http("GET", path)[0] == 200
        except OSError:
            return False

    def _http(self, method, path, body=None):
        connection = HTTPConnection(HOST, self.port, timeout=120)
        try:
            connection.request(method, path, body and body.encode(), {"Content-Type": "application/json"})
            answer = connection.getresponse()
            return answer.status, answer.read()
        finally:
            connection.close()


class Postgres(Server):
    """With logical decoding on. `settings` are further server settings."""

    account = "postgres"
    stop_signal = signal.SIGQUIT  # unlike a kill, this takes the server's children with it
    user, password, database = "levada", "open-sesame-42", "postgres"

    def __init__(self, **settings):
        super().__init__()
        self.url = f"postgresql://{self.user}:{self.password}@{HOST}:{self.port}/{self.database}"
        self.settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "wal_level": "logical",
            "fsync": "off",
            **settings,
        }

    def prepare(self):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        initdb = debian[-1] if debian else shutil.which("initdb")
        needs(
            initdb and find_spec("psycopg"), "needs PostgreSQL and psycopg: run .ci/services, and install levada[dev]"
        )
        self.bin = Path(initdb).resolve().parent
        (self.folder / "password").write_text(self.password)
        (self.folder / "password").chmod(0o644)
        options = ["--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
        assert self._spawn([initdb, "--pgdata=data", f"--username={self.user}", *options]).wait() == 0, self.log()
        self.command = [self.bin / "postgres", "-D", "data", *(f"--{k}={v}" for k, v in self.settings.items())]

    def ready(self):
        import psycopg

        try:
            return bool(self.sql("select 1"))
        except psycopg.OperationalError:
            return False

    def connect(self):
        import psycopg

        return psycopg.connect(self.url, autocommit=True)

    def sql(self, statement, params=None):
        """The rows, if the statement gives any."""
        with self.connect() as connection:
            cursor = connection.execute(statement, params)
            return cursor.fetchall() if cursor.description else None


class Moto(Server):
    """An emulator of DynamoDB, S3 and Glue. It keeps everything in memory, so it restarts empty."""

    region, key, secret = "eu-west-1", "testing", "dummy-secret-key"

    def prepare(self):
        needs(find_spec("moto") and find_spec("flask"), "needs moto: install levada[dev]")
        self.environment = {"AWS_EC2_METADATA_DISABLED": "true"}
        self.command = [sys.executable, "-m", "moto.server", "-H", HOST, "-p", self.port]

    def ready(self):
        return self._answers("/moto-api/")

    def client(self, service):
        import boto3

        session = boto3.Session(self.key, self.secret, region_name=self.region)
        return session.client(service, endpoint_url=self.url)


class OpenSearch(Server):
    account = "nobody"

    def prepare(self):
        home, java = INSTALLED / "opensearch/libexec/opensearch", shutil.which("java")
        needs(java and (home / "plugins").is_dir(), "needs OpenSearch and Java: run .ci/services")
        settings = {
            "network.host": HOST,
            "http.port": self.port,
            "transport.port": free_port(),
            "discovery.type": "single-node",
            "path.data": str(self.folder / "data"),
            "path.logs": str(self.folder / "logs"),
            "cluster.routing.allocation.disk.threshold_enabled": False,
        }
        (config := self.folder / "config").mkdir()
        (config / "opensearch.yml").write_text(json.dumps(settings))
        (config / "jvm.options").write_text("-Xms512m\n-Xmx512m\n-XX:+UseSerialGC\n-XX:TieredStopAtLevel=1\n")
        shutil.copyfile(home / "config/log4j2.properties", config / "log4j2.properties")
        if self._user:
            for path in (config, *config.iterdir()):
                shutil.chown(path, self._user)
        self.environment = {
            "OPENSEARCH_JAVA_HOME": str(Path(java).resolve().parents[1]),
            "OPENSEARCH_PATH_CONF": str(config),
            "OPENSEARCH_TMPDIR": str(self.folder),
        }
        self.command = [home / "bin/opensearch"]

    def ready(self):
        return self._answers("/_cluster/health?wait_for_status=yellow&timeout=1s")

    def request(self, method, path, body=None):
        """`body` is text, or a value to send as JSON."""
        status, answer = self._http(method, path, body if isinstance(body, str | None) else json.dumps(body))
        assert status < 300, answer
        return json.loads(answer)
