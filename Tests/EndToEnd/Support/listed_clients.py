"""A daemon that lists its clients, each with a key and rights of its own."""

import zmq

EVERYTHING = 'send = "*"\nread = [""]\nwork = ["oven"]\nadmin = true'


class Site:
    """A daemon under CURVE. Each keyword lists a client, with its rights in TOML."""

    def __init__(self, bus, settings="", **rights):
        self.bus, self.settings = bus, settings
        self.keys = {name: zmq.curve_keypair() for name in ["server", "stranger", "operator", *rights]}
        for name, (_, secret) in self.keys.items():
            (bus.folder / f"{name}.key").write_bytes(secret + b"\n")
        self.list_clients(**rights)

    def public(self, name):
        return self.keys[name][0].decode()

    def list_clients(self, **rights):
        listed = {"operator": EVERYTHING} | rights
        tables = [f'[clients.{name}]\nkey = "{self.public(name)}"\n{lines}' for name, lines in listed.items()]
        security = '[security]\nsecret_key_file = "server.key"'
        self.bus.write_config("\n".join([self.settings, "[workers.oven]", security, *tables]))

    def curve(self, name):
        public, secret = self.keys[name]
        return {"curve_serverkey": self.keys["server"][0], "curve_publickey": public, "curve_secretkey": secret}

    def up(self, env=None):
        self.bus.up(env, **self.curve("operator"))
        self.operator = self.connect("operator")
        return self

    def connect(self, name):
        return self.bus.connect(**self.curve(name))

    def run(self, name, *arguments):
        return self.bus.run(*arguments, f"--server-key={self.public('server')}", "--secret-key-file", f"{name}.key")

    def total(self, key):
        return self.operator.total(key)

    def reload(self, **rights):
        """Lists these clients in place of the former ones."""
        self.list_clients(**rights)
        return self.operator.read("reload")
