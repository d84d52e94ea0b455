"""What a confined process may reach, in the same terms for every backend."""

from typing import Literal, TypedDict

Access = Literal[
    "write",
    "connect",  # read, and connect to the sockets there
    "read",
    "hidden",
    "scratch",  # hidden; a backend that can puts an empty, writable directory in its place
]


class Confinement(TypedDict):
    preset: Literal["workspace", "tool-server"]
    backend: str
    program: str  # the one that applies it
    paths: dict[str, Access]  # with symbolic links resolved. The deepest that contains a file decides
    links: dict[str, str]  # symbolic links in hidden directories that must still lead somewhere
    nests: bool  # the process can start a sandbox of its own inside this one
    unixSockets: bool  # False where others' can be closed only by allowing none
