"""`vk import` and `vk export`, on boards of growing size."""

import random
from contextlib import closing

from benchmarks.board import fields, prose
from benchmarks.measuring import Row, milliseconds
from tests.support.kanban import task_file
from tests.support.world import World

SIZES = (1_000, 10_000)


def write_board(root, count, rng):
    """In Veritas Kanban's layout. Each task has up to four comments, and a third depend on an earlier one."""
    ids = [f"task_20270102_{number:06}" for number in range(count)]
    for number, task_id in enumerate(ids):
        comments = [{"id": f"c{n}", "author": "alice", "text": prose(rng, 5, 40)} for n in range(rng.randrange(5))]
        needs = [ids[rng.randrange(number)]] if number and rng.random() < 1 / 3 else []
        task_file(root, task_id, **fields(rng), comments=comments, dependencies={"depends_on": needs})


def measure(root, count):
    root.mkdir()
    with closing(World(root)) as world:
        write_board(root / "board", count, random.Random())
        world.vk("list")
        steps = (("import", "board"), ("import", "board"), ("export", "out"))
        return [milliseconds(lambda verb=verb, name=name: world.vk(verb, str(root / name))) for verb, name in steps]


def rows(world, floor):
    small, large = (measure(world.root / str(size), size) for size in SIZES)
    for name, few, many in zip(("`vk import`", "The same again", "`vk export`"), small, large, strict=True):
        work = f"{name}, {SIZES[1]:,} tasks: time for each against {SIZES[0]:,}"
        measured = f"{many / 1000:.1f} s; {SIZES[0]:,} tasks {few / 1000:.1f} s"
        yield Row(work, measured, many / SIZES[1] / (few / SIZES[0]), 1.25, "times")
