"""GET /v1/changes: places, topics, resuming, slow readers and the limit."""

import json
import random
import re
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pytest
from harness import ONE, Bus, assert_succeeded, wait_until
from http_kit import ADD, Gateway

LIMIT = 1000


def resident_mib(bus):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{bus.process.pid}/status").read_text())[1]) // 1024


@pytest.fixture(scope="module", autouse=True)
def quiet(tmp_path_factory):
    """A quiet topic's next event, as a future, and the head's place. The wait goes on beside the other tests."""
    with Bus(tmp_path_factory.mktemp("quiet")) as bus, ThreadPoolExecutor(1) as pool:
        web = Gateway(bus).up()
        stream = web.stream("?topic=kv/")
        stream.event()
        web.client.count("a", "b")
        stream.connection.sock.settimeout(15)
        yield pool.submit(stream.event), web.place(2)
        bus.crash()
    web.close_streams()


def test_curl_shows_each_change_as_it_commits(web):
    web.client.count("before")
    command = ["curl", "-q", "-sN", "--noproxy", "*", "--max-time", "20", f"http://127.0.0.1:{web.port}/v1/changes"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as curl:
        try:
            lines = iter(curl.stdout.readline, "")
            assert next(line for line in lines if line.startswith("id:")) == f"id: {web.place(1)}\n"
            web.client.count("after")
            change = json.loads(next(line for line in lines if line.startswith("data:"))[5:])
        finally:
            curl.kill()
    assert [change] == web.client.read("changes", after=1)["changes"]


def test_a_stream_opens_with_its_place_and_asks_not_to_be_held_back(web):
    web.client.count("a", "b")
    for query, seq in [("", 2), ("?after=2", 2), ("?after=0", 0)]:
        stream = web.stream(query)
        event = stream.event()
        assert "" in event and "data" not in event and event["id"] == web.place(seq)
    assert stream.response.getheader("Content-Type").startswith("text/event-stream")
    assert [stream.response.getheader(name) for name in ("Cache-Control", "X-Accel-Buffering")] == ["no-store", "no"]


def test_no_text_in_a_change_can_pass_for_an_event(web):
    stream, text = web.stream(), "\n\nevent: gone\r\ndata: {}\n\nid: 0\u2028"
    request = {"command": "kv.set", "key": "k", "data": {"value": {"a": [text]}}, "meta": {"b": text}}
    assert web.post(json.dumps(request, indent=1).replace("\n", "\r\n\n").encode()).status == 200
    assert [stream.change()] == web.client.read("changes")["changes"]
    assert stream.place == web.place(1)


def test_topics_and_places_choose_the_changes(web):
    web.client.count("a", "a b", "a+é&", "ab", "a")
    assert web.stream("?after=0&topic=").seqs(5) == [1, 2, 3, 4, 5]
    assert web.stream(f"?after={web.place(3)}").seqs(2) == [4, 5]
    assert web.stream("?after=0", {"Last-Event-ID": web.place(4)}).seqs(1) == [5]
    assert web.stream("?after=0&topic=counter/a/").seqs(2) == [1, 5]
    assert web.stream(f"?after=0&topic=counter/a+b/&topic={quote('counter/a+é&/')}").seqs(2) == [2, 3]


def test_a_malformed_query_is_400_and_is_quoted(web):
    places = ["soon", "-1", "1.5", "a:b", str(10**30)]
    for query, culprit in [("afer=0", "afer"), *((f"after={place}", place) for place in places)]:
        answer = web.get(f"/v1/changes?{query}")
        assert answer.outcome == (400, "bad_data") and f'"{culprit}"' in answer.reply["error"]["message"], query


def test_a_reader_that_resumes_through_drops_and_kills_gets_each_change_once(web):
    chance, stream, seen = random.Random(21), web.stream("?topic=counter/"), []
    for turn in range(12):
        stream.event()
        web.client.pour(chance.choice([("counter.add", "k", ONE), ("kv.set", "k", {"value": n})]) for n in range(60))
        seen += [stream.change() for _ in range(chance.randint(0, 10))]
        stream.close()
        if turn % 4 == 3:
            web.bus.crash()
            web.up()
        stream = web.stream("?topic=counter/", {"Last-Event-ID": stream.place})
    expected = web.client.read("changes", topic="counter/", limit=10_000)["changes"]
    assert seen + [stream.change() for _ in expected[len(seen) :]] == expected


def test_a_daemon_that_stops_ends_its_streams(web):
    stream = web.stream()
    assert web.bus.down() == 0
    assert stream.change() is None


def test_a_place_from_before_a_restore_is_410(web):
    assert_succeeded(web.bus.tool("backup", "copy"))
    web.client.count("lost")
    place = web.place(1)
    web.bus.down()
    assert_succeeded(web.bus.tool("restore", "--force", "copy"))
    web.up().client.count("new", "newer")
    answer = web.get("/v1/changes", {"Last-Event-ID": place})
    assert (answer.outcome, answer.reply["error"]["reason"]) == ((410, "gone"), "other_store")


def test_a_reader_that_retention_overtakes_is_told(web):
    stalled = web.stream()
    web.client.pour((("kv.set", "k", {"value": f"{n:05}" * 40_000}) for n in range(150)), window=8)
    web.reload('[retention]\nage = "1ms"')
    wait_until(lambda: web.client.read("stats")["oldest"] > 140)
    events = list(iter(stalled.event, None))
    seqs = [json.loads(each["data"])["seq"] for each in events[:-1] if "data" in each]
    assert seqs == list(range(1, len(seqs) + 1))
    assert (events[-1]["event"], json.loads(events[-1]["data"])["error"]["reason"]) == ("gone", "pruned")
    assert web.get("/v1/changes", {"Last-Event-ID": stalled.place}).outcome == (410, "gone")


def test_a_hole_is_410_only_for_the_topics_that_it_touches(new_gateway):
    web = new_gateway('[retention]\nplugins.kv.age = "1ms"').up()
    web.client.count("a")
    web.client.must("kv.set", "k", {"value": 1})
    wait_until(lambda: web.client.outcome("changes", after=0) == "gone")
    assert web.get("/v1/changes?after=0").outcome == (410, "gone")
    assert web.stream("?after=0&topic=counter/").seqs(1) == [1]


def test_readers_that_stall_hold_little_memory_and_lose_nothing(web):
    web.client.pour((("kv.set", "k", {"value": f"{n:05}" * 20_000}) for n in range(300)), window=8)
    assert web.stream("?after=0").seqs(300)[-1] == 300
    before = resident_mib(web.bus)
    stalled = [web.stream("?after=0") for _ in range(40)]
    for stream in stalled:
        assert stream.seqs(1) == [1]
    for _ in range(20):
        assert web.post(ADD).status == 200
    assert resident_mib(web.bus) - before < 120, "their backlogs come to 1,100 MiB"
    assert stalled[0].seqs(319) == list(range(2, 321))


def test_streams_have_a_limit_and_crowd_out_nothing(web):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    streams = [web.stream() for _ in range(LIMIT)]
    refused = web.get("/v1/changes")
    assert refused.outcome == (429, "busy") and refused.headers["retry-after"].isdigit()
    assert [web.get(path).status for path in ("/healthz", "/metrics", "/", "/v1/openapi.json")] == [200] * 4
    assert web.post(ADD).status == 200
    assert [stream.seqs(1) for stream in streams] == [[1]] * LIMIT

    def another():
        with suppress(AssertionError):
            return web.stream("?after=0")

    streams[0].close()
    assert wait_until(another, 30).seqs(1) == [1]


def test_a_quiet_topics_place_moves_on_by_a_comment(quiet):
    coming, place = quiet
    event = coming.result()
    assert "data" not in event and event["id"] == place
