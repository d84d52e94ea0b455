"""Gives up every capability, enters a Landlock domain, and becomes the command.

    python -I -S -c THIS HANDLED SCOPED SECCOMP RIGHTS:PATH... -- COMMAND...

It is passed as text, so that an upgrade cannot change it under a runner. It imports nothing of ours.
"""

import ctypes
import os
import stat
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS, _CAPABILITY_V3 = 1, 24, 38, 0x20080522
_FILE_RIGHTS = 0b1_1100_0000_0000_0111  # the others apply only to directories
_SIGPIPE, _SIGXFSZ = 13, 25
_PR_SET_SECCOMP, _SECCOMP_FILTER = 22, 2

_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *args: int | bytes) -> int:
    result: int = _libc[name](*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), name)
    return result


def _words(size: int, *values: int) -> bytes:
    return b"".join(value.to_bytes(size, sys.byteorder) for value in values)


def _confine(handled: int, scoped: int, refusals: bytes, grants: list[str]) -> None:
    ruleset = _call("syscall", _CREATE_RULESET, _words(8, handled, 0, scoped), 24, 0)
    for grant in grants:
        rights, _, path = grant.partition(":")
        try:
            target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        applicable = handled if stat.S_ISDIR(os.fstat(target).st_mode) else handled & _FILE_RIGHTS
        if allowed := int(rights) & applicable:
            _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, _words(8, allowed) + _words(4, target), 0)
        os.close(target)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    if refusals:
        program = ctypes.create_string_buffer(refusals)
        _call("prctl", _PR_SET_SECCOMP, _SECCOMP_FILTER, _words(8, len(program) // 8, ctypes.addressof(program)), 0, 0)
    for capability in range(64):
        _libc.prctl(_PR_CAPBSET_DROP, ctypes.c_long(capability))  # only root may, and only root needs to
    _call("capset", _words(4, _CAPABILITY_V3, 0), bytes(24))


def _main(handled: str, scoped: str, refusals: str, *rest: str) -> None:
    grants, command = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
    # Python has changed the environment's locale, and is ignoring two signals.
    with open("/proc/self/environ", "rb") as given:
        env = dict(entry.partition(b"=")[::2] for entry in given.read().split(b"\0") if entry)
    for number in (_SIGPIPE, _SIGXFSZ):
        _libc.signal(number, None)
    try:
        _confine(int(handled), int(scoped), bytes.fromhex(refusals), list(grants))
        os.execvpe(command[0], command, env)
    except OSError as error:
        sys.exit(f"{command[0]} could not be started in the sandbox: {error}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
