"""A stand-in for the paid services that the examples call. All its data is made up.

    python provider.py [PORT]

It listens on this machine only, and wants the key `demo-key`.
"""

import json
import sys
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KEY = "demo-key"
PLACES = {
    "12 Harbour Road, Funchal": (32.6455, -16.9101, "Funchal"),
    "3 Mill Lane, Leeds": (53.7951, -1.5402, "Leeds"),
    "Storgatan 5, Umeå": (63.8266, 20.2559, "Umeå"),
}
TICKERS = {"northwind traders": "NWT", "lakeside robotics": "LKR"}
PRICES = {"NWT": (100, 0.5), "LKR": (80, -0.25)}  # the first close, and the change each day
FIRMS = {
    "bluefern.com": {"stores": 2, "employees": 25},
    "oakandiron.co.uk": {"stores": 10, "employees": 105},
    "marlowbakery.com": {"stores": 4, "employees": 45},
    "tidewater.io": {"stores": 7, "employees": None},
}


def geocode(query, body):
    if (place := PLACES.get(query.get("address"))) is None:
        return {"status": "ZERO_RESULTS", "results": []}
    lat, lng, city = place
    return {"status": "OK", "results": [{"geometry": {"location": {"lat": lat, "lng": lng}}, "city": city}]}


def search(query, body):
    return {"quotes": [{"symbol": symbol} for name, symbol in TICKERS.items() if name == query.get("q")]}


def prices(query, body):
    first, change = PRICES[query["symbol"]]
    days = (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(n) for n in range(59))
    return {"days": [{"date": f"{day:%F}", "close": first + change * n, "volume": 1000} for n, day in enumerate(days)]}


def firms(query, body):
    return {"firms": [{"domain": domain, **FIRMS[domain]} for domain in body["domains"] if domain in FIRMS]}


def chat(query, body):
    """No language model: it compares the first and the last number in the question."""
    numbers = json.loads("[" + body["messages"][-1]["content"].rpartition("[")[2].partition("]")[0] + "]")
    return {
        "choices": [{"message": {"content": "up" if numbers[-1] > numbers[0] else "down"}, "finish_reason": "stop"}]
    }


ROUTES = {"/geocode": geocode, "/search": search, "/prices": prices, "/firms": firms, "/v1/chat/completions": chat}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query, body = dict(parse_qsl(url.query)), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if query.get("key") != KEY and self.headers.get("Authorization") != f"Bearer {KEY}":
            return self.reply(401, {"error": "unknown key"})
        try:
            return self.reply(200, ROUTES[url.path](query, json.loads(body or "null")))
        except (LookupError, TypeError, ValueError):
            return self.reply(400, {"error": "bad request"})

    do_POST = do_GET

    def reply(self, status, answer):
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8765), Handler)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
