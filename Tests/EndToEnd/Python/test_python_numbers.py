"""Numbers that a float cannot hold pass through Python programs unchanged."""

from python_kit import busbar, on_both_clients, serving

NUMBERS = b"[1.000000000000000001,1e400,-1e-400,%b]" % (b"7" * 5000)


def ask(connection, body):
    """The text of the reply, since `json` would round it."""
    connection.socket.send(body)
    return connection.socket.recv()


def stored(connection, plugin, key):
    return ask(connection, b'{"command":"bus.get","data":{"plugin":"%b","key":"%b"}}' % (plugin, key))


def test_a_worker_keeps_the_digits_of_states_views_notices_results_and_follow_ups(new_bus):
    bus = new_bus("[workers.oven]").up()
    raw = bus.connect()
    oven = busbar.Worker("oven", view=lambda state: state["numbers"])

    @oven.command
    def load(task, numbers: list):
        task.state = {"numbers": numbers, "touches": 0}

    @oven.command
    def touch(task):
        task.state["touches"] += 1
        task.announce("touched", task.state)
        task.send("kv.set", "copy", {"value": task.state["numbers"]})
        return task.state

    with serving(oven, bus.commands):
        assert NUMBERS in ask(raw, b'{"command":"oven.load","key":"o","data":{"numbers":%b}}' % NUMBERS)
        assert ask(raw, b'{"command":"oven.touch","key":"o","wait":"flow"}').count(NUMBERS) == 3
    assert NUMBERS in stored(raw, b"kv", b"copy")


@on_both_clients
def test_a_client_sends_back_what_it_read_with_all_its_digits(bus, connect):
    raw = bus.connect()
    ask(raw, b'{"command":"kv.set","key":"k","data":{"value":%b}}' % NUMBERS)
    with connect(bus.commands) as client, client.mirror("kv") as mirror:
        reply = client.send("kv.set", "got", client.get("kv", "k").state)
        client.send("kv.set", "replied", reply.state)
        client.send("kv.set", "followed", next(client.follow()).state)
        client.send("kv.set", "mirrored", mirror["k"])
    for key in (b"got", b"replied", b"followed", b"mirrored"):
        assert NUMBERS in stored(raw, b"kv", key)
