import base64
import time
from urllib.parse import parse_qsl

import pytest
from api import Api, Says, answers, ask, reasons

from levada.base.errors import Failure

KEY = "k3y/0123456789+abc"
IN_QUERY = {"api_key": {"name": "key", "value": KEY, "in": "query"}}
IN_HEADER = {"api_key": {"name": "X-Key", "value": KEY}}


@pytest.mark.parametrize(
    ("auth", "name", "value"),
    [
        (IN_QUERY, "key", KEY),
        (IN_HEADER, "x-key", KEY),
        ({"bearer": KEY}, "authorization", f"Bearer {KEY}"),
        (
            {"basic": {"username": "ann", "password": KEY}},
            "authorization",
            f"Basic {base64.b64encode(f'ann:{KEY}'.encode()).decode()}",
        ),
    ],
)
def test_credentials_are_sent_and_never_come_back(api, auth, name, value):
    api.answer = lambda asked: Says(int(asked.q), (asked.headers | dict(asked.pairs))[name])
    result = api.process([200, 400], auth=auth)
    assert (api.asked[0].headers | dict(api.asked[0].pairs))[name] == value
    assert answers(result)[0].endswith("***") and reasons(result)[0].endswith('***"')
    with pytest.raises(Failure, match=r'\*\*\*"\); check its `auth`'):
        api.process([401], auth=auth)


def oauth(api, accepts, grant=(), only_in_body=False):
    issued = []

    def answer(asked):
        if asked.path != "/token":
            return 1 if accepts(int(asked.headers["authorization"].rpartition("-")[2]), asked) else Says(401)
        if only_in_body and dict(parse_qsl(asked.content.decode())).get("client_secret") != KEY:
            return Says(401, {"error": "invalid_client"})
        issued.append(asked)
        return {"access_token": f"tok-{len(issued)}", **dict(grant)}

    api.answer = answer
    client = {"token_url": f"{api.url}/token", "client_id": "me", "client_secret": KEY, "scope": ["a", "b"]}
    return {"oauth2": client}, issued


def test_a_refused_token_is_renewed_once_for_all_and_costs_no_try(api):
    auth, issued = oauth(api, lambda token, asked: token > 1 or len(api.asked) < 30, only_in_body=True)
    assert answers(api.process(list(range(100)), auth=auth, retry={"max_tries": 1})) == [1] * 100
    assert len(issued) == 2 and b"grant_type=client_credentials&scope=a+b" in issued[0].content


def test_a_token_is_renewed_before_it_expires(api):
    auth, issued = oauth(api, lambda token, asked: not time.sleep(0.1), {"expires_in": 0.1})
    api.process(["a", "b", "c"], auth=auth, concurrency=1)
    assert len(issued) == 3 and issued[0].headers["authorization"].startswith("Basic ")


def test_tokens_that_never_work_fail_the_run(api):
    auth, issued = oauth(api, lambda token, asked: False)
    with pytest.raises(Failure, match="HTTP 401"):
        api.process(list(range(100)), auth=auth)
    assert len(issued) == 2
    api.answer = lambda asked: Says(401, {"error": "invalid_client"})
    with pytest.raises(Failure, match=r"no token \(HTTP 401, invalid_client"):
        api.process(["a"], auth=auth)


def test_a_redirect_within_the_api_is_followed(api):
    moved = {"/old": "/new?key=stale&q=1", "/loop": "/loop"}
    api.answer = lambda asked: Says(302, headers={"Location": moved[asked.path]}) if asked.path in moved else 1
    result = api.process(["old", "loop"], ask(path="{{ row.q }}"), auth=IN_QUERY)
    assert answers(result) == [1] and "more than 10 times" in reasons(result)[0]
    assert [asked.pairs for asked in api.asked if asked.path == "/new"] == [[("q", "1"), ("key", KEY)]]


@pytest.mark.parametrize("auth", [IN_QUERY, IN_HEADER, {"bearer": KEY}])
def test_another_host_must_be_named_and_gets_no_credentials(api, auth):
    with Api() as other:
        echoed = "&key=k3y%2F0123456789%2Babc" if auth is IN_QUERY else ""
        api.answer = lambda asked: Says(307, headers={"Location": f"{other.url}/?q=far{echoed}"})
        step, options = ask(headers={"X-Step": "1"}), {"auth": auth, "headers": {"X-Own": "1"}}
        assert "`redirect_hosts`" in reasons(api.process(["a"], step, **options))[0] and not other.asked
        assert answers(api.process(["a"], step, **options, redirect_hosts="127.0.0.1")) == [{"echo": "far"}]
        assert other.asked[0].pairs == [("q", "far")]
        assert not {"x-key", "x-step", "x-own", "authorization", "referer"} & other.asked[0].headers.keys()


@pytest.mark.parametrize(
    ("resource", "step"),
    [
        ({"headers": {"X-Api-Key": "${GIVEN}"}}, {}),
        ({"headers": {"Authorization": "Token ${GIVEN}"}}, {}),
        ({}, {"query": {"api_key": "${GIVEN}", "sort": "${SORT_KEY}"}}),
        ({}, {"method": "POST", "body": {"login": ["${APP_SECRET}"]}}),
    ],
)
def test_a_key_outside_auth_does_not_come_back_either(project, api, monkeypatch, resource, step):
    for name, value in {"GIVEN": "k3y/0123+abcdef", "APP_SECRET": "k3y/0123+abcdef", "SORT_KEY": "created_at"}.items():
        monkeypatch.setenv(name, value)
    api.answer = lambda asked: [asked.headers, asked.pairs, asked.content.decode(), "created_at"]
    project.write("inbox/a.csv", "q\na\n")
    project.pipeline(ask(**step), resources=api.resources(**resource)).run()
    (answer,) = project.column("response")
    assert "***" in answer and "abcdef" not in answer and "created_at" in answer
