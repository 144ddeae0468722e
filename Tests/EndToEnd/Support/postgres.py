"""A throw-away PostgreSQL server in a temporary folder, from the programs of Debian's `postgresql`."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from harness import unused_port, wait_until

PASSWORD = "correct-horse-battery"


def program(name):
    packaged = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda path: float(path.parts[-3]))
    found = packaged[-1] if packaged else shutil.which(name)
    assert found, f"These tests need PostgreSQL's {name}. Install the package postgresql."
    return found


class Server:
    """Runs for the length of a `with`. Daemons come in over TCP as the plain user `busbar`, with a password.

    `prefix` goes before the server's command, to run it in another network namespace. With a `primary`, it is a
    streaming replica of that server.
    """

    def __init__(self, host="127.0.0.1", prefix=(), primary=None):
        self.host, self.port, self.prefix, self.primary = host, unused_port(), prefix, primary
        self.process = None
        # Not under pytest's folder, which no other user may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="busbar-postgres-"))
        self.data = self.folder / "data"
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        self._as_owner = []
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            owner = pwd.getpwnam("nobody")
            os.chown(self.folder, owner.pw_uid, owner.pw_gid)
            self._as_owner = ["setpriv", f"--reuid={owner.pw_uid}", f"--regid={owner.pw_gid}", "--clear-groups"]

    def __enter__(self):
        try:
            if self.primary:
                self._begin_as_replica()
            else:
                self._begin_empty()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, port=None, password=PASSWORD, database="busbar"):
        return f"postgresql://busbar:{password}@{self.host}:{port or self.port}/{database}"

    def store(self, schema, **url):
        """The `[store]` table of a daemon that uses this server."""
        return f'[store]\nurl = "{self.url(**url)}"\nschema = "{schema}"\n'

    def start(self, **settings):
        where = {"listen_addresses": self.host, "port": self.port, "unix_socket_directories": self.folder}
        options = [f"--{name}={value}" for name, value in (where | {"shared_buffers": "16MB"} | settings).items()]
        log = self.folder / "log"
        with log.open("a") as stderr:
            command = [*self.prefix, *self._as_owner, program("postgres"), "-D", self.data, *options]
            self.process = subprocess.Popen(command, stderr=stderr, cwd=self.folder, env=self._env)
        probe = [program("pg_isready"), "--quiet", *self._address("postgres", "postgres")]
        wait_until(lambda: self.process.poll() is not None or subprocess.call(probe, env=self._env) == 0, 60)
        assert self.process.poll() is None, log.read_text()

    def stop(self):
        """Stops at once, as in a crash: the next start recovers from the log."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait(20)

    def promote(self):
        """Comes back as a replica and is promoted, which begins a new timeline."""
        self.stop()
        (self.data / "standby.signal").touch()
        self.start()
        assert self.sql("SELECT pg_promote()", user="postgres") == "t"

    def sql(self, script, user="busbar", database="busbar"):
        options = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1"]
        return self._run([program("psql"), *options, *self._address(user, database)], script).strip()

    def dump(self, schema, *more):
        options = [f"--schema={schema}", "--no-owner", "--no-privileges", *more]
        lines = self._run([program("pg_dump"), *options, *self._address("busbar", "busbar")]).splitlines(keepends=True)
        # Older releases of psql do not know these two commands.
        return "".join(line for line in lines if not line.startswith(("\\restrict ", "\\unrestrict ")))

    def configure(self, **settings):
        """Changes settings by a reload. `None` brings back the default."""
        for name, value in settings.items():
            change = f"RESET {name}" if value is None else f"SET {name} = '{value}'"
            self.sql(f"ALTER SYSTEM {change}", user="postgres")
        loaded = "SELECT pg_conf_load_time()"
        before = self.sql(f"{loaded}; DO $$ BEGIN PERFORM pg_reload_conf(); END $$", user="postgres")
        wait_until(lambda: self.sql(loaded) != before)

    @contextmanager
    def holding(self, statement):
        """Keeps a transaction open in which the statement has run."""
        command = [program("psql"), "--no-psqlrc", "--quiet", *self._address("postgres", "busbar")]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self._env, text=True) as psql:
            print(f"BEGIN; {statement};\n\\echo holding", file=psql.stdin, flush=True)
            assert psql.stdout.readline() == "holding\n"
            yield

    def _begin_empty(self):
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        self._run([*self._as_owner, program("initdb"), *options, self.data])
        rules = ["local all all trust", "local replication all trust", "host all busbar all scram-sha-256"]
        (self.data / "pg_hba.conf").write_text("\n".join([*rules, ""]))
        self.start()
        create = f"CREATE USER busbar CREATEDB PASSWORD '{PASSWORD}'; CREATE DATABASE busbar OWNER busbar"
        self.sql(create, user="postgres", database="postgres")

    def _begin_as_replica(self):
        source = self.primary._address("postgres", "postgres")[:-1]
        options = [f"--pgdata={self.data}", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        self._run([*self._as_owner, program("pg_basebackup"), *options, *source])
        self.start()

    def _address(self, user, database):
        return [f"--host={self.folder}", f"--port={self.port}", f"--username={user}", f"--dbname={database}"]

    def _run(self, command, stdin=None):
        done = subprocess.run(
            command, input=stdin, cwd=self.folder, env=self._env, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout
