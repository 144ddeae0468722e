"""Endpoints and keys. Nothing here connects."""

import pytest
import zmq
import zmq.auth
from busbar import _target
from busbar._target import find_target


def test_the_environment_comes_before_the_packaged_socket_and_that_before_the_default(monkeypatch, tmp_path):
    packaged = tmp_path / "commands"
    monkeypatch.setattr(_target, "PACKAGED_SOCKET", str(packaged))
    monkeypatch.delenv("BUSBAR_CONNECT", raising=False)
    assert find_target(None, None, None).endpoints == ("tcp://127.0.0.1:7450",)
    packaged.touch()
    assert find_target(None, None, None).endpoints == (f"ipc://{packaged}",)
    monkeypatch.setenv("BUSBAR_CONNECT", "tcp://a:1, tcp://[::1]:2 ipc:///my folder/bus")
    assert find_target(None, None, None).endpoints == ("tcp://a:1", "tcp://[::1]:2", "ipc:///my folder/bus")


@pytest.mark.parametrize("endpoints", ["localhost:7450", "tcp://host", "tcp://*:7450", "http://a:1", [], ""])
def test_what_is_no_endpoint_is_refused_at_once(endpoints):
    with pytest.raises(ValueError, match="endpoint"):
        find_target(endpoints, None, None)


def test_a_secret_key_is_read_from_a_bare_file_a_certificate_or_a_credential(monkeypatch, tmp_path):
    _, certificate = zmq.auth.create_certificates(tmp_path, "me")
    public, secret = (key.decode() for key in zmq.auth.load_certificate(certificate))
    (tmp_path / "bare.key").write_text(secret + "\r\n")
    for file in (certificate, tmp_path / "bare.key"):
        assert find_target("tcp://a:1", public, file).curve.public == public
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    target = find_target("tcp://a:1", public, "bare.key")
    assert target.curve.secret == secret
    assert secret not in repr(target)


def test_half_a_pair_of_keys_or_a_malformed_one_is_refused(tmp_path):
    public = zmq.curve_keypair()[0].decode()
    (tmp_path / "key").write_bytes(b"\xff not a key")
    with pytest.raises(ValueError, match="both"):
        find_target("tcp://a:1", public, None)
    with pytest.raises(ValueError, match="holds no CURVE secret key"):
        find_target("tcp://a:1", public, tmp_path / "key")
    for malformed in ("short", "#" * 40, "é" * 40):
        with pytest.raises(ValueError, match="40 characters of Z85"):
            find_target("tcp://a:1", malformed, tmp_path / "key")
