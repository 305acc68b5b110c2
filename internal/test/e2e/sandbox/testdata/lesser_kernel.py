"""Runs a command under a seccomp filter, which makes the kernel seem to lack something.

usage: python3 -c THIS SECCOMP_NUMBER FILTER_IN_HEX ANSWER COMMAND...

If ANSWER is not 0, this process holds the filter's listener, and gives that result to each call that it is told of.
"""
import ctypes, fcntl, os, struct, sys, threading

number, program, answer, command = int(sys.argv[1]), bytes.fromhex(sys.argv[2]), int(sys.argv[3]), sys.argv[4:]
NO_NEW_PRIVS, SET_MODE_FILTER, NEW_LISTENER, RECEIVE, SEND = 38, 1, 8, 0xC0502100, 0xC0182101
libc, long = ctypes.CDLL(None, use_errno=True), ctypes.c_long
instructions = ctypes.create_string_buffer(program)
libc.prctl(NO_NEW_PRIVS, long(1), long(0), long(0), long(0))
listener = libc.syscall(long(number), long(SET_MODE_FILTER), long(NEW_LISTENER if answer else 0),
                        struct.pack("HP", len(program) // 8, ctypes.addressof(instructions)))
if listener < 0:
    sys.exit("seccomp: " + os.strerror(ctypes.get_errno()))


def serve():
    while True:
        try:
            call = bytearray(80)
            fcntl.ioctl(listener, RECEIVE, call)
            fcntl.ioctl(listener, SEND, bytes(call[:8]) + struct.pack("qiI", answer, 0, 0))
        except OSError:
            pass  # a signal interrupted the call, which is then made again


child = os.fork()
if child == 0:
    os.execvp(command[0], command)
if answer:
    threading.Thread(target=serve, daemon=True).start()
os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) & 255)
