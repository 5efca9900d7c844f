"""Tokens and restricted text are never sent as plain HTTP beyond loopback. Nothing here opens a connection."""

import pytest

import arno
from arno import Ref, Refused, Site
from arno.backends.ray.backend import RayBackend
from arno.backends.ray.settings import RayTarget
from arno.engine.prefect import project_server
from arno.models.inference_server import server_named
from arno.system import transport

RESTRICTED, INTERNAL = (Ref(f"arno://default/{level}/steps/x", "x") for level in ("restricted", "internal"))


@pytest.mark.parametrize(
    ("url", "is_exposed"),
    [
        ("http://server.example.org", True),
        ("HTTP://192.0.2.7:8000/v1", True),
        ("http://localhost.example.org", True),
        ("http://127.0.0.1:8000", False),
        ("http://[::1]:8000", False),
        ("http://localhost", False),
        ("https://server.example.org", False),
    ],
)
def test_only_plain_http_beyond_loopback_is_exposed(url, is_exposed):
    assert transport.is_exposed(url) == is_exposed


def test_an_inference_server_on_plain_http_gets_no_restricted_text(lab):
    lab.overlay('inference.far = {url = "http://chat.example.org", model = "m", clearance = "restricted"}')
    assert server_named("far", INTERNAL)["name"] == "far"
    with pytest.raises(Refused, match="could read the restricted text"):
        server_named("far", RESTRICTED)


def test_an_inference_server_on_plain_http_gets_no_key(lab):
    lab.overlay('inference.far = {url = "http://chat.example.org", model = "m", key_variable = "CHAT_KEY"}')
    with pytest.raises(Refused, match="could read its key"):
        server_named("far", INTERNAL)


def test_ray_on_plain_http_gets_no_token(monkeypatch):
    monkeypatch.delenv("RAY_AUTH_MODE", raising=False)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "made-up")
    with pytest.raises(Refused, match="could read Ray's token"):
        RayBackend("pool", RayTarget(kind="ray", address="http://ray.example.org:8265", cpus=1, memory="1GB"))


def test_prefect_on_plain_http_gets_no_password(home, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", "http://prefect.example.org/api")
    with pytest.raises(Refused, match="could read its password"):
        project_server.login(Site.load())


def test_a_restricted_bucket_needs_tls(lab):
    zones = "\n".join(f'zones.{level} = "s3://{level}"' for level in ("public", "internal", "restricted"))
    lab.overlay(f's3.endpoint = "http://vast.example.org"\n{zones}')
    with pytest.raises(Refused, match="must be an https:// address"):
        Site.load()


def test_a_restricted_source_needs_tls(lab):
    with pytest.raises(Refused, match="could read its restricted data"):
        arno.source("http://files.example.org/notes.csv", "restricted")


@pytest.mark.parametrize(
    "words",
    [
        ["portal", "--host", "192.0.2.7"],
        ["portal", "--host", "192.0.2.7", "--url", "http://portal.example.org"],
        ["portal", "--url", "http://portal.example.org"],
        ["serve", "--reports", "192.0.2.7:4201"],
    ],
)
def test_arnos_own_servers_take_no_token_over_plain_http(lab, monkeypatch, words):
    monkeypatch.setenv("ARNO_PORTAL_TOKEN", "made-up-for-this-test-alone")
    assert "Put a TLS proxy before" in lab.text(*words, expect=2).err
