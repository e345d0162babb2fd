import email
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiosmtpd.controller import Controller
from services import free_port


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(
            (self.path, self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        )
        self.send_response(self.server.answers.pop(0) if self.server.answers else 200)
        self.send_header("Retry-After", "0")
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.posts, server.answers, server.url = [], [], f"http://127.0.0.1:{server.server_port}/s3cret-path"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_slack_hears_of_rejects_and_failures_but_not_of_success(project, hook):
    alerts = [{"slack": hook.url}]
    project.pipeline({"expect": {"<!channel>": "id < 2"}}, alerts=alerts, owner={"team": "growth"})
    for number in (1, 2):
        project.write(f"inbox/{number}.csv", f"id\n{number}\n")
        project.run()
    project.pipeline(files={"path": "gone"}, alerts=alerts).failure()
    rejects, failure = (body["text"] for _, _, body in hook.posts)
    assert rejects.splitlines()[1:] == [
        "1 read: 0 written, 1 rejected",
        "1 x expect: expected &lt;!channel&gt;",
        "Owner: growth",
    ]
    assert "failed" in failure
    assert "nothing at `gone`" in failure


def test_a_webhook_gets_the_summary_and_is_tried_again(project, hook):
    hook.answers = [429]
    project.pipeline(alerts=[{"webhook": {"url": hook.url, "on": "success", "headers": {"X-Token": "t0ken\n"}}}])
    project.write("inbox/a.csv", "id\n1\n")
    project.run()
    assert [(headers["X-Token"], body["written"]) for _, headers, body in hook.posts] == [("t0ken", 1)] * 2


@pytest.mark.parametrize("answers", [[404], [307], [302], [500] * 3])
def test_an_alert_that_cannot_be_sent_changes_nothing(project, hook, answers):
    hook.answers = list(answers)
    project.pipeline(alerts=[{"slack": {"webhook": hook.url, "on": "success"}}] * 2)
    assert project.run().status == "ok"
    (notice,) = project.notices
    assert "could not be sent" in notice
    assert "s3cret" not in notice
    assert [path for path, _, _ in hook.posts] == ["/s3cret-path"] * (len(answers) + 1)


def test_email_goes_to_the_owner(project):
    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(envelope)
            return "250 OK"

    server = Controller(inbox := Inbox(), "127.0.0.1", free_port(), server_hostname="localhost")
    server.start()
    try:
        alert = {"host": "127.0.0.1", "port": server.port}
        alerts = [{"email": alert}, {"email": {**alert, "security": "starttls"}}]
        project.pipeline(
            files={"path": "gone"}, name="a\nBcc: b@example.com", owner={"email": "team@example.com"}, alerts=alerts
        )
        project.failure()
    finally:
        server.stop()
    (envelope,) = inbox
    message = email.message_from_bytes(envelope.content)
    assert (envelope.rcpt_tos, message["Bcc"]) == (["team@example.com"], None)
    assert "nothing at `gone`" in message.get_payload()
    assert "STARTTLS" in project.notices[0]
