"""A fast local API for the benchmarks. It prints its port, and runs until its standard input closes.

`/items/N` answers with a record made from N, after `?wait=` milliseconds. `/stats` gives the count of those answers
and the seconds from the first request to the last answer, and starts counting anew.
"""

import asyncio
import json
import resource
import sys
import time

import uvloop

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
RECORD = (
    b'{"id":%d,"name":"Company %d","location":{"city":"City %d","lat":%d.25,"lng":-73.993371},'
    b'"tags":["retail","online","b2b"],"status":"OK","about":"' + b"Sells things to people. " * 12 + b'"}'
)
seen = {"count": 0, "first": 0, "last": 0}


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.unread = transport, b""

    def data_received(self, data):
        *requests, self.unread = (self.unread + data).split(b"\r\n\r\n")
        for request in requests:
            method, target, _ = request.split(b" ", 2)
            path, _, wait = target.partition(b"?wait=")
            if path == b"/stats":
                body = json.dumps({"count": seen["count"], "seconds": seen["last"] - seen["first"]}).encode()
                seen.update(count=0, first=0)
                self.transport.write(HEAD % (len(body), body))
                continue
            seen["first"] = seen["first"] or time.monotonic()
            number = int(path.rpartition(b"/")[2])
            if wait:
                asyncio.get_running_loop().call_later(int(wait) / 1000, self.answer, method, number)
            else:
                self.answer(method, number)

    def answer(self, method, number):
        body = RECORD % (number, number, number % 100, number % 90)
        self.transport.write(HEAD % (len(body), body if method == b"GET" else b""))
        seen["count"] += method == b"GET"
        seen["last"] = time.monotonic()


async def main():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
uvloop.run(main())
