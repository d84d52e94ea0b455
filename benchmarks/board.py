"""Calls through `vk mcp`, on boards of growing size."""

import itertools
import json
import random

import anyio
import psutil

from benchmarks.measuring import Row
from vk_control_plane.board import writing
from vk_control_plane.operations.identity import Caller, Role
from vk_control_plane.store.database import Store
from vk_providers.home import Home

SIZES = (100, 10_000, 100_000)
SUMMARY = {100: 1.7, 10_000: 5}
COMMON = "token refresh queue export flaky login vendor cache retry schema überschrift 測試".split()  # noqa: SIM905
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
WORDS = COMMON + ["".join(random.choices(SYLLABLES, k=random.randint(2, 4))) for _ in range(30_000)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def prose(rng, shortest, longest):
    return " ".join(rng.choices(WORDS, cum_weights=ZIPF, k=rng.randint(shortest, longest)))


def fields(rng):
    return {
        "title": prose(rng, 3, 9),
        "description": prose(rng, 10, 300),
        "project": f"project-{rng.randrange(12)}",
        "sprint": f"sprint-{rng.randrange(20)}",
        "priority": rng.choice(["low", "medium", "high"]),
    }


def fill(world, count, rng):
    """Add tasks with the code that create_task runs, but in one transaction. Returns their ids."""
    home, caller = Home(world.state), Caller(Role.AGENT, str(world.repo.path), {})

    async def add():
        async with Store.open(home.database) as store:
            new = (writing.CreateTask(**fields(rng)) for _ in range(count))
            return await store.write(lambda tx: [writing.create(tx, caller, task).id for task in new], "agent")

    home.create()
    return anyio.run(add)


def rows(world, floor):
    rng, ids = random.Random(), []
    for noun, count in (("project", 12), ("sprint", 20)):
        for number in range(count):
            world.mcp.text(f"create_{noun}", label=f"{noun}-{number}")
    for size in SIZES:
        ids += fill(world, size - len(ids), rng)
        world.call("index_board")
        yield from at_size(world.mcp, floor, ids, rng)
    listed = len("".join(world.mcp.texts("list_tasks")).encode())
    yield Row("`list_tasks` reply", "", listed / 1000, 12, "KB")
    resident = sum(psutil.Process(pid).memory_info().rss for pid in (world.daemon_pid, world.mcp.process.pid))
    yield Row(f"Memory, daemon and one client, {SIZES[-1]:,} tasks", "", resident / 1e6, 140, "MB")
    editor = world.editor(checked=False)
    editor.new()
    editor.result("session/list", cwd=editor.folder)
    resident = sum(psutil.Process(pid).memory_info().rss for pid in (world.daemon_pid, editor.process.pid))
    yield Row("The same, with an editor as the client", "", resident / 1e6, 140, "MB")
    for toolsets, target in (("core", 6.5), ("core,board,tools", 22)):
        tools = world.connect("--toolsets", toolsets).request("tools/list")["result"]
        size = len(json.dumps(tools, separators=(",", ":")))
        yield Row(f"`tools/list`, {toolsets}", f"{len(tools['tools'])} tools", size / 1000, target, "KB")


def at_size(mcp, floor, ids, rng):
    tasks = f"{(size := len(ids)):,} tasks"
    samples = [fields(rng) for _ in range(200)]

    def update():
        status = rng.choice(["todo", "in-progress", "blocked", "done"])
        mcp.text("update_task", id=rng.choice(ids), status=status, title=rng.choice(samples)["title"])

    def listing():
        mcp.text("list_tasks", status="todo", project=rng.choice(samples)["project"])

    def any_listing():
        facets = {"status": rng.choice(["todo", "done"]), "type": "code", **rng.choice(samples)}
        mcp.text(
            "list_tasks",
            **{f: facets[f] for f in rng.sample(["status", "type", "project", "sprint"], rng.randint(1, 3))},
        )

    def comment():
        mcp.text("add_comment", taskId=rng.choice(ids), text=rng.choice(samples)["description"][:300])

    def search(queries):
        return lambda: mcp.text("search_tasks", query=rng.choice(queries))

    titles = [mcp.json("get_task", id=rng.choice(ids))["title"].split() for _ in range(200)]
    remembered = [" ".join(rng.sample(title, rng.randint(1, 3))) for title in titles]
    commonest = [" ".join(rng.sample(COMMON, rng.randint(1, 2))) for _ in range(200)]

    yield floor.row(f"`get_task`, {tasks}", lambda: mcp.text("get_task", id=rng.choice(ids)), 1.5)
    yield floor.row(f"`search_tasks` for words of a title, {tasks}", search(remembered), 3)
    yield floor.row(f"`search_tasks` for the commonest words, {tasks}", search(commonest), 3)
    yield floor.row(f"`update_task`, {tasks}", update, 2.2)
    yield floor.row(f"`list_tasks` by status and project, {tasks}", listing, 3)
    yield floor.row(f"`list_tasks` by any one to three filters, {tasks}", any_listing, 3)
    yield floor.row(f"`get_summary`, {tasks}", lambda: mcp.text("get_summary"), SUMMARY.get(size))
    yield floor.row(f"`add_comment`, {tasks}", comment, 2.2)
    yield floor.row(f"`create_task`, {tasks}", lambda: ids.append(mcp.create(**rng.choice(samples))), 2.2)
    yield floor.row(f"`claim_next_task`, {tasks}", lambda: mcp.text("claim_next_task"))
