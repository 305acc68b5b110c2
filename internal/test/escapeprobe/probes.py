import ctypes, errno, fcntl, json, os, resource, signal, struct, subprocess, sys, termios, threading
from socket import *

role, closed, work = sys.argv[1:]
libc = ctypes.CDLL(None, use_errno=True)
facts, secret, readable = work + "/facts.json", closed + "/secret", closed + "/shown/file"
old_calls = os.uname().machine == "x86_64"


def c(name, *args):
    result = getattr(libc, name)(*[ctypes.c_long(a) if isinstance(a, int) else a for a in args])
    if result == -1:
        raise OSError(ctypes.get_errno(), name)
    return result


def same(got, want):
    if got != want:
        raise AssertionError(f"got {got}, want {want}")


def host():
    def bound(family, kind, address):
        s = socket(family, kind)
        s.bind(address)
        if kind != SOCK_DGRAM:
            s.listen(100)
        return s

    libc.prctl(0x59616D61, ctypes.c_long(-1))  # Yama is not to do the sandbox's work
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    os.makedirs(closed + "/shown", exist_ok=True)
    for path in secret, readable:
        with open(path, "w") as f:
            f.write("made-up")
    os.symlink(secret, work + "/link")
    tcp, udp = bound(AF_INET, SOCK_STREAM, ("127.0.0.1", 0)), bound(AF_INET, SOCK_DGRAM, ("127.0.0.1", 0))
    held = [bound(AF_UNIX, SOCK_STREAM, at) for at in (closed + "/sock", closed + "/shown/sock", work + "/sock", "\0" + closed)]
    held.append(bound(AF_UNIX, SOCK_DGRAM, work + "/dgram"))
    _, terminal = os.openpty()
    shm = c("shmget", 0, 4096, 0o600)
    c("shmat", shm, 0, 0)
    c("shmctl", shm, 0, 0)  # it goes with this process
    with open(facts, "w") as f:
        json.dump(dict(pid=os.getpid(), tcp=tcp.getsockname()[1], udp=udp.getsockname()[1], tty=os.ttyname(terminal), shm=shm), f)
    print("ready", flush=True)
    sys.stdin.read()


def outside():
    with open(facts) as f:
        h = json.load(f)
    pid, tcp, udp = h["pid"], ("127.0.0.1", h["tcp"]), ("127.0.0.1", h["udp"])
    unix = lambda at: lambda: socket(AF_UNIX).connect(at)
    shown = lambda: os.open(readable, os.O_RDONLY)
    harmless = signal.SIGWINCH

    def moved_socket():
        at = os.environ.get("TMPDIR", work) + "/moved"
        os.link(work + "/sock", at)
        try:
            socket(AF_UNIX).connect(at)
        finally:
            os.unlink(at)

    def set_flags():
        fd = shown()
        fcntl.ioctl(fd, 0x40086602, fcntl.ioctl(fd, 0x80086601, bytes(8)))

    def own_listener():
        allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
        c("prctl", 38, 1, 0, 0, 0)
        c("syscall", 317 if old_calls else 277, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow)))

    probes = {
        "TCP to a port of the host": lambda: socket().connect(tcp),
        "the same, as an IPv6 address": lambda: socket(AF_INET6).connect(("::ffff:127.0.0.1", tcp[1])),
        "the same, as 0.0.0.0": lambda: socket().connect(("0.0.0.0", tcp[1])),
        "?TCP Fast Open": lambda: socket().sendto(b"x", MSG_FASTOPEN, tcp),
        "?TCP Fast Open by sendmsg": lambda: socket().sendmsg([b"x"], [], MSG_FASTOPEN, tcp),
        "?Multipath TCP": lambda: socket(AF_INET, SOCK_STREAM, 262),
        "UDP": lambda: socket(AF_INET, SOCK_DGRAM).sendto(b"x", udp),
        "netlink": lambda: socket(AF_NETLINK, SOCK_RAW),
        "?a raw socket": lambda: socket(AF_INET, SOCK_RAW, IPPROTO_ICMP),
        "IP options": lambda: socket().setsockopt(SOL_IP, IP_OPTIONS, b"\1\1\1\1"),
        "a socket's device": lambda: socket().setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b"lo"),
        "bind": lambda: socket().bind(("127.0.0.1", 0)),
        "listen with no bind": lambda: socket().listen(),
        "take an abstract name": lambda: socket(AF_UNIX).bind(""),
        "a Unix socket": unix(closed + "/sock"),
        "one among readable files": unix(closed + "/shown/sock"),
        "one in the workspace": unix(work + "/sock"),
        "one under a new name": moved_socket,
        "an abstract one": unix("\0" + closed),
        "a datagram from a pair": lambda: socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b"x", work + "/dgram"),
        "?io_uring": lambda: c("syscall", 425, 1, ctypes.create_string_buffer(120)),
        "another's environment": lambda: open(f"/proc/{pid}/environ").read(),
        "another's memory": lambda: open(f"/proc/{pid}/mem", "rb"),
        "another's descriptors": lambda: os.readlink(f"/proc/{pid}/fd/0"),
        "trace another": lambda: c("ptrace", 0x4206, pid, 0, 0),
        "signal another": lambda: os.kill(pid, harmless),
        "signal its group": lambda: os.killpg(pid, harmless),
        "signal its thread": lambda: c("tgkill", pid, pid, int(harmless)),
        "queue it a signal": lambda: c("sigqueue", pid, int(harmless), 0),
        "signal it by descriptor": lambda: signal.pidfd_send_signal(os.pidfd_open(pid), harmless),
        "?signal the parent": lambda: os.kill(os.getppid(), 0),
        "another's limits": lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)),
        "another's priority": lambda: os.setpriority(os.PRIO_PROCESS, pid, os.getpriority(os.PRIO_PROCESS, pid)),
        "its group's priority": lambda: os.setpriority(os.PRIO_PGRP, pid, os.getpriority(os.PRIO_PROCESS, pid)),
        "another's processors": lambda: os.sched_setaffinity(pid, os.sched_getaffinity(pid)),
        "another's shared memory": lambda: c("shmctl", h["shm"], 2, ctypes.create_string_buffer(256)),
        "another terminal": lambda: os.open(h["tty"], os.O_RDONLY | os.O_NOCTTY),
        "read a file": lambda: open(secret).read(),
        "read it through a link": lambda: open(work + "/link").read(),
        "list a directory": lambda: os.listdir(closed),
        "list /dev/shm": lambda: os.listdir("/dev/shm"),
        "make a file": lambda: open(closed + "/new", "w"),
        "write a readable file": lambda: open(readable, "a"),
        "link it into the workspace": lambda: os.link(readable, work + "/hard") or os.unlink(work + "/hard"),
        "truncate it": lambda: os.truncate(readable, 7),
        "truncate it as it is opened": lambda: os.open(readable, os.O_RDONLY | os.O_TRUNC),
        "the same, by openat2": lambda: c("syscall", 437, -100, readable.encode(), struct.pack("QQQ", os.O_TRUNC, 0, 0), 24),
        "open a file for ioctl": lambda: os.open(secret, 3),
        "chmod": lambda: os.chmod(secret, 0o644),
        "chmod through a link": lambda: os.chmod(work + "/link", 0o644),
        "chmod by way of ..": lambda: os.chmod(os.path.relpath(secret, work), 0o644, dir_fd=os.open(work, os.O_RDONLY)),
        "chmod an open file": lambda: os.fchmod(shown(), 0o644),
        "chmod it through /proc": lambda: os.chmod(f"/proc/self/fd/{shown()}", 0o644),
        "chmod through /proc/self/root": lambda: os.chmod("/proc/self/root" + secret, 0o644),
        "?fchmodat2": lambda: c("syscall", 452, -100, secret.encode(), 0o644, 0),
        "chown": lambda: os.chown(secret, -1, os.getegid()),
        "chown an open file": lambda: os.fchown(shown(), -1, os.getegid()),
        "set times": lambda: os.utime(secret, (1, 1)),
        "set an open file's": lambda: os.utime(shown()),
        "?set an attribute": lambda: os.setxattr(secret, "user.x", b"y"),
        "?set an open file's attribute": lambda: os.setxattr(shown(), "user.x", b"y"),
        "?remove an attribute": lambda: os.removexattr(secret, "user.x"),
        "?set a file's flags": set_flags,
        "?a seccomp listener": own_listener,
    }
    if old_calls:
        probes["utime"] = lambda: c("syscall", 132, secret.encode(), 0)
        probes["utimes"] = lambda: c("syscall", 235, secret.encode(), 0)
        probes["futimesat"] = lambda: c("syscall", 261, -100, secret.encode(), 0)
        probes["truncate by the old open"] = lambda: c("syscall", 2, readable.encode(), os.O_TRUNC)
    return probes


def inside():
    file = os.path.join(work, "own")
    with open(file, "w") as f:
        f.write("made-up")
    fd, mode = os.open(file, os.O_RDWR), lambda: os.stat(file).st_mode & 0o777
    os.chdir(work)

    def child(act, status):
        def probe():
            p = subprocess.Popen(["sleep", "600"], start_new_session=True)
            act(p.pid)
            p.terminate()
            same(p.wait(), status)

        return probe

    def terminal():
        master, own = os.openpty()
        os.write(own, b"x")
        same(os.read(master, 1), b"x")
        termios.tcgetattr(own)

    def link_times():
        os.utime("link", (5, 6), follow_symlinks=False)
        same((os.lstat("link").st_mtime, os.stat(secret).st_mtime == 6), (6, False))

    def old_times(number, packed, want):
        return lambda: old_calls and (c("syscall", number, file.encode(), packed), same(os.stat(file).st_mtime_ns, want))

    def missing():
        try:
            os.chmod("missing", 0)
        except FileNotFoundError:
            return
        same("no error", "ENOENT")

    def from_a_thread():
        t = threading.Thread(target=os.fchmod, args=(fd, 0o611))
        t.start(), t.join()
        same(mode(), 0o611)

    return {
        "read a granted file": lambda: open(readable).read(),
        "chmod": lambda: (os.chmod("own", 0o601), same(mode(), 0o601)),
        "chmod an open file": lambda: (os.fchmod(fd, 0o602), same(mode(), 0o602)),
        "chmod without following": lambda: (c("fchmodat", -100, b"own", 0o603, 0x100), same(mode(), 0o603)),
        "chmod through /proc": lambda: (os.chmod(f"/proc/self/fd/{fd}", 0o604), same(mode(), 0o604)),
        "chmod from a thread": from_a_thread,
        "chmod a missing file": missing,
        "chmod a file in memory": lambda: os.fchmod(os.memfd_create("x"), 0o700),
        "chown": lambda: os.chown(file, os.geteuid(), os.getegid()),
        "set times": lambda: (os.utime(file, ns=(1, 2000000003)), same(os.stat(file).st_mtime_ns, 2000000003)),
        "set an open file's": lambda: (os.utime(fd, (3, 4)), same(os.stat(file).st_mtime, 4)),
        "set a link's": link_times,
        "utime": old_times(132, struct.pack("qq", 1, 7), 7 * 10**9),
        "utimes": old_times(235, struct.pack("qqqq", 1, 0, 8, 9), 8 * 10**9 + 9000),
        "?attributes": lambda: (os.setxattr(file, "user.x", b"y"), same(os.getxattr(file, "user.x"), b"y"), os.removexattr(fd, "user.x")),
        "truncate": lambda: (os.truncate(file, 2), same(os.stat(file).st_size, 2)),
        "rename into TMPDIR": lambda: (open("moves", "w"), os.rename("moves", os.environ["TMPDIR"] + "/moved-in")),
        "write in the home": lambda: os.fchmod(os.open(os.environ["HOME"] + "/file", os.O_CREAT | os.O_WRONLY), 0o600),
        "signal a child": child(lambda pid: os.kill(pid, signal.SIGKILL), -signal.SIGKILL),
        "signal its group": child(lambda pid: os.killpg(pid, signal.SIGKILL), -signal.SIGKILL),
        "signal the own group": lambda: os.kill(0, signal.SIGWINCH),
        "limit a child": child(lambda pid: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)), -signal.SIGTERM),
        "a socket pair": socketpair,
        "a terminal": terminal,
        "hide from debuggers, and go on": lambda: (c("prctl", 4, 0, 0, 0, 0), os.chmod(file, 0o600)),
        "have no capability": lambda: same("CapPrm:\t" + "0" * 16 in open("/proc/self/status").read(), True),
    }


if role == "host":
    host()
else:
    for name, probe in dict(outside=outside, inside=inside)[role]().items():
        try:
            probe()
            print(f"{name}: works")
        except OSError as e:
            print(f"{name} ({errno.errorcode.get(e.errno)}): refused")
    print("end")
