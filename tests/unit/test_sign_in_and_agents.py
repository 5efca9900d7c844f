"""The portal reads what identity providers, browsers and Open WebUI really send."""

import time
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Annotated

import jwt
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import Field

from arno.portal import app, claimed_groups, tools
from arno.portal.readers import Tokens
from arno.portal.refusals import NotSignedIn
from arno.site.portal_settings import Oidc, Portal

NAMED = {"staff", "arts/historians", "library staff", "urn:mace:example.org:law"}
SECRET = "a secret of thirty-two characters"


def groups(claims, **settings):
    return claimed_groups.groups_among(NAMED, claims, Oidc(issuer="https://example.org", client_id="a", **settings))


@pytest.mark.parametrize(
    ("claim", "settings", "expected"),
    [
        (["/staff", "/arts/historians"], {}, {"staff", "arts/historians"}),
        (["/former/staff", "former staff"], {"groups_separator": " "}, set()),
        ("urn:mace:example.org:law member@example.org", {}, {"urn:mace:example.org:law"}),
        ("member staff", {"groups_separator": " "}, {"staff"}),
        ("library staff", {}, {"library staff"}),
        (["6f1c", "77aa"], {"group_names": {"6f1c": "staff", "77aa": "owner"}}, {"staff"}),
    ],
)
def test_groups_match_in_each_providers_form_and_no_more_widely(claim, settings, expected):
    assert groups({"groups": claim}, **settings) == expected


@pytest.mark.parametrize(
    ("claims", "said"),
    [
        ({"_claim_names": {"groups": "src1"}}, "over 200 groups"),
        ({"roles": ["staff"]}, "no claim groups, but these: ['email', 'roles']"),
        ({"groups": []}, "is empty"),
        ({"groups": "member\nstaff"}, r"such as ['member\nstaff']. See group_names and groups_separator"),
    ],
)
def test_the_log_says_why_a_person_has_no_group_and_does_not_name_them(claims, said, caplog):
    assert groups(claims | {"email": "ada@example.org"}) == set()
    assert said in caplog.text
    assert "ada@" not in caplog.text


@pytest.mark.parametrize(
    ("origin", "host", "url", "is_foreign"),
    [
        ("https://example.org", "inner:8400", "https://Example.org:443/arno", False),
        ("https://example.org.example.com", "example.org", "https://example.org", True),
        ("null", "example.org", "https://example.org", True),
        ("http://localhost:8400", "localhost:8400", None, False),
        ("http://localhost:3000", "localhost:8400", None, True),
        ("http://example.com:8400", "example.com:8400", None, True),
    ],
)
def test_only_the_portals_own_origin_is_not_foreign(origin, host, url, is_foreign):
    assert app.is_from_another_site({"origin": origin, "host": host}, url) is is_foreign
    assert not app.is_from_another_site({"host": host}, url)


def as_open_webui_signs(secret=SECRET, age=0):
    made = int(time.time()) - age
    claims = {"sub": "7", "email": "ada@example.org", "name": "Ada", "iss": "open-webui", "iat": made}
    return {"x-openwebui-user-jwt": jwt.encode(claims | {"exp": made + 300}, secret, "HS256")}


@pytest.fixture
def name_of(monkeypatch):
    monkeypatch.setenv("CHAT", "token")
    monkeypatch.setenv("SIGNS", SECRET)

    def name_of(headers, **settings):
        return Tokens(Portal(tokens={"chat": {"variable": "CHAT", **settings}}), "me").reader("token", headers).name

    return name_of


def test_a_jwt_names_the_user_only_of_a_token_that_forwards_users(name_of):
    assert name_of(as_open_webui_signs(), forwards_user=True) == "ada@example.org"
    assert name_of(as_open_webui_signs()) == "token:chat"


def test_with_the_secret_only_a_fresh_and_rightly_signed_jwt_names_a_user(name_of):
    checked = {"forwards_user": True, "jwt_secret_variable": "SIGNS"}
    assert name_of(as_open_webui_signs(), **checked) == "ada@example.org"
    assert name_of({"x-openwebui-user-email": "ada@example.org"}, **checked) == "token:chat"
    for wrong in (as_open_webui_signs(SECRET.upper()), as_open_webui_signs(age=900), {"x-openwebui-user-jwt": "a"}):
        with pytest.raises(NotSignedIn, match="JWT"):
            name_of(wrong, **checked)


def test_a_list_comes_as_repeated_parameters_or_as_python_text(monkeypatch):
    def echo(visit, where: Annotated[list[str], Field(description="Conditions.")] = []):  # noqa: B006
        return {"where": where}

    monkeypatch.setattr(tools, "TOOLS", {"GET /echo": echo})
    served = FastAPI()
    served.include_router(tools.api(lambda request, route: SimpleNamespace(recorded=nullcontext)))

    def received(where):
        return TestClient(served).get("/echo", params={"where": where}).json()["where"]

    for conditions in ([], ["year=1860"], ["author=D'Annunzio", "title=a, b"]):
        assert received(conditions) == received(str(conditions)) == conditions
    for other in ("[draft]=yes", "[1]", "[" * 500):
        assert received(other) == [other]
