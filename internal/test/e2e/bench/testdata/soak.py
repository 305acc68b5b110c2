"""Mixed traffic for argv[1] seconds. Prints how many attempts there were, and fails on a wrong answer."""
import concurrent.futures, http.client, os, random, socket, ssl, struct, subprocess, sys, time, urllib.parse

door = urllib.parse.urlparse(os.environ["HTTPS_PROXY"])
door = (door.hostname, door.port)
tls = ssl.create_default_context()


def get(host, path="/", want=200, method="GET", body=None, times=1):
    c = http.client.HTTPSConnection(*door, context=tls, timeout=60)
    c.set_tunnel(host)
    try:
        for _ in range(times):
            c.request(method, path, body)
            r = c.getresponse()
            r.read()
            assert r.status == want, (host, path, r.status)
    finally:
        c.close()


def fails(error, attempt):
    try:
        attempt()
    except error:
        return
    raise AssertionError("it went through")


def plain():
    c = http.client.HTTPConnection(*door, timeout=60)
    c.request("GET", "http://docs.example.test/")
    assert c.getresponse().status == 200
    c.close()


def walk_away(host):
    with tls.wrap_socket(socket.create_connection((host, 443), 60), server_hostname=host) as s:
        s.sendall(f"GET /endless HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
        assert s.recv(12) == b"HTTP/1.1 200"
        s.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def break_off(first):
    with socket.create_connection(door, 60) as s:
        s.sendall(first)


def curl(*args):
    subprocess.run(["curl", "-fsS", *args], check=True, stdout=subprocess.DEVNULL)


kinds = [
    lambda r: get("docs.example.test"),
    lambda r: get("api.example.test", times=10),
    lambda r: get("api.example.test", method="POST", body=bytes(200_000)),
    lambda r: get("api.example.test", "/admin", want=403),
    lambda r: get(f"n{r.randrange(50)}.many.example.test"),
    lambda r: plain(),
    lambda r: walk_away(r.choice(["docs.example.test", "api.example.test"])),
    lambda r: fails((OSError, http.client.HTTPException), lambda: get("api.example.test", "/cut")),
    lambda r: fails(OSError, lambda: get(f"{r.getrandbits(60):x}.blocked.test")),
    lambda r: fails(OSError, lambda: get("docs.example.test:8444")),
    lambda r: fails(socket.gaierror, lambda: socket.gethostbyname(f"x{r.getrandbits(60):x}.blocked.test")),
    lambda r: break_off(r.choice([b"", b"GET http://do", b"\x05\x01", b"CONNECT api.example.test:443 HTTP/1.1\r\n\r\n\x16\x03"])),
    lambda r: curl("--http2", "https://api.example.test/", "https://api.example.test/"),
    lambda r: curl("-x", "socks5h://%s:%d" % door, "https://docs.example.test/"),
]


def work(seed):
    r, end, count = random.Random(f"{sys.argv[2]}/{seed}"), time.monotonic() + float(sys.argv[1]), 0
    while time.monotonic() < end:
        r.choice(kinds)(r)
        count += 1
    return count


with concurrent.futures.ThreadPoolExecutor(8) as pool:
    print(sum(pool.map(work, range(8))))
