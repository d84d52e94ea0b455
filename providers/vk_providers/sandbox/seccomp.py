"""A seccomp program for the system calls that lead round Landlock. Pure."""

import struct
from collections.abc import Iterator

_LOAD, _EQUALS, _HAS_BITS, _ANSWER = 0x20, 0x15, 0x45, 0x06
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050001
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # where it finds them; each argument takes 8 bytes
_ANY = 0xFFFFFFFF
_AF_UNIX, _DATAGRAM = 1, 2
_IO_URING_SETUP, _X32 = 425, 0x40000000

# prlimit64, socket, socketpair, io_uring_setup, and i386's socketcall.
_CALLS = [
    (0xC000003E, (302, 41, 53, _IO_URING_SETUP)),  # x86-64
    (0xC000003E, (_X32 | 302, _X32 | 41, _X32 | 53, _X32 | _IO_URING_SETUP)),
    (0x40000003, (340, 359, 360, _IO_URING_SETUP, 102)),  # i386
    (0xC00000B7, (261, 198, 199, _IO_URING_SETUP)),  # AArch64
    (0xC00000F3, (261, 198, 199, _IO_URING_SETUP)),  # RISC-V
    (0x40000028, (369, 281, 288, _IO_URING_SETUP)),  # Arm
]

Test = tuple[int, int, int]  # an offset, a comparison and a value


def program(*, unix_sockets: bool) -> bytes:
    """Without `unix_sockets`, a process can have only the connected pairs that serve as pipes."""
    steps = []
    for architecture, numbers in _CALLS:
        for number, *more in _refused(numbers, unix_sockets):
            tests = [(_ARCHITECTURE, _EQUALS, architecture), number, *more]
            for index, (offset, comparison, value) in enumerate(tests):
                steps += [(_LOAD, 0, 0, offset), (comparison, 0, 2 * (len(tests) - index) - 1, value)]
            steps.append((_ANSWER, 0, 0, _REFUSE))
    return b"".join(struct.pack("=HBBI", *step) for step in [*steps, (_ANSWER, 0, 0, _ALLOW)])


def _refused(numbers: tuple[int, ...], unix_sockets: bool) -> Iterator[list[Test]]:
    prlimit, socket, socketpair, *indirect = ((_NUMBER, _EQUALS, number) for number in numbers)
    for half in (0, 4):  # setting another process's limits can kill it, and Landlock's scopes do not cover that
        yield [prlimit, (_ARGUMENTS, _HAS_BITS, _ANY), (_ARGUMENTS + 16 + half, _HAS_BITS, _ANY)]
    if not unix_sockets:
        yield [socket, (_ARGUMENTS, _EQUALS, _AF_UNIX)]
        yield [socketpair, (_ARGUMENTS + 8, _HAS_BITS, _DATAGRAM)]  # which could send to any address
        yield from ([call] for call in indirect)
