"""The board from a terminal."""

import os
import pty
import shlex
import subprocess
from contextlib import suppress

from vk_cli.layout import width

# Each command, and something that it prints. ID is the first task, and JOB an automation task.
TOUR = """
project create Web --color '#7c3aed' -d Main        | Project created: Web
project update web --label Site --hide              | Project updated: Site
project ls --hidden                                 | Site (hidden)
sprint create One -d Goal                           | Sprint created: One
sprint create Two                                   | Sprint created: Two
sprint reorder Two                                  | Goal
sprint update One -l First                          | Sprint updated: First
sprint rm Two -y                                    | Sprint deleted
column create Review --position 3                   | review
column update review --label Checking               | Checking
type create Bug                                     | bug
type delete bug                                     | automation
update ID -p Site -S First -s review -t code        | 1 task updated
update ID --requirements R1 --risks K=accepted      | 1 task updated
ls -s review -p site -S First -t code               | Site
project stats Site                                  | review
coverage --requirements R1,R2                       | uncovered
update JOB --depends-on ID                          | 1 task updated
graph ID                                            | comes after
subtask add ID Read --criterion Notes               | 1. [ ] Read
subtask done ID 1                                   | 1. [x] Read
step add ID 'Tests pass'                            | 1. [ ] Tests pass
step remove ID 1                                    | There are none
deliverable add ID Report -t report                 | Report (report, pending)
deliverable update ID 1 -s complete                 | Report (report, complete)
attachment add ID app.txt                           | app.txt (14 bytes)
attachment get ID app.txt                           | three
begin ID                                            | The timer is running
agent status                                        | working on Login
block ID 'No keys' --category prerequisite          | Blocked: Login
show ID                                             | prerequisite: No keys
unblock ID                                          | The timer is running
time stop ID                                        | STARTED
time start ID                                       | and running
time entry ID 3600 Review                           | 1h 0m
done ID 'Added OAuth'                               | Done: Login
time show ID                                        | Review
agent sub-agent 3                                   | sub-agent (3)
agent heartbeat -a tars --capabilities review       | tars: online
agent list                                          | review
agent idle                                          | idle
comment ID '@bob thanks' --author Bot               | Comment added
comment ID                                          | Added OAuth
observe ID 'Use jitter' -t decision -i 8            | Observation added
search jitter                                       | Login
search jitter --in observations                     | importance 8
checkpoint ID '{"at": 1}'                           | "at": 1
checkpoint ID --clear                               | no checkpoint
chat Hello -a tars                                  | Posted
chat --unread                                       | Hello
broadcast Freeze --priority urgent                  | Broadcast
broadcast                                           | urgent
claim -a tars                                       | by tars, until
release JOB -a tars                                 | Released
ap                                                  | Nightly
as JOB -s key                                       | Automation started
ar                                                  | Nightly
ac JOB -f -r Timeout                                | marked as failed
notify Shipped -t milestone --task ID               | Notification created
notify:check                                        | Created 2 new
notify:pending                                      | Shipped
notify:pending --mark-sent                          | Shipped
notify:pending                                      | No pending
notify:list -u                                      | bob
summary                                             | 1/1
summary standup --text                              | - Login (Site)
summary standup --yesterday                         | 0 completed,
memory -h 1                                         | ✅ Login
activity ID                                         | in-progress → done
changes --since 2020-01-01                          | --cursor
board                                               | Checking (0)
sprint suggestions                                  | DONE
sprint close First -y                               | Archived 1 task(s)
list --in archived                                  | Login
unarchive ID                                        | Task restored
backlog JOB                                         | backlog
delete ID JOB                                       | Task deleted
undelete ID                                         | Task restored
archive ID                                          | Task archived
"""


def test_a_tour_of_every_command(world):
    first, job = world.vk_json("create", "Login"), world.vk_json("create", "Nightly", "--type", "automation")
    assert first == world.vk_json("show", first["id"]) == world.vk_json("list")[1]
    names = {"ID": first["id"][-6:], "JOB": job["id"]}
    for command, expected in (line.split(" | ") for line in TOUR.strip().split("\n")):
        assert expected in world.vk(*(names.get(word, word) for word in shlex.split(command))).stdout, command


def test_every_command_that_prints_data_takes_json():
    from typer.main import get_command

    from vk_cli.commands import build

    def leaves(command, *path):
        for name, inner in getattr(command, "commands", {}).items():
            yield from leaves(inner, *path, name)
        if not hasattr(command, "commands"):
            yield " ".join(path), {option for parameter in command.params for option in parameter.opts}

    assert {name for name, options in leaves(get_command(build())) if "--json" not in options} <= {
        *("mcp", "acp serve", "demo")
    }


def test_tables_line_up_and_fit_the_terminal(world, mcp):
    for title in ("日本語のとても長いタイトル" * 8, "Plain " * 30, "e\u0301🚀\x1b[2J\nsecond line"):
        mcp.create(title, project="日本" * 15)
    for command in ("list", "board"):
        ours, theirs = pty.openpty()
        subprocess.run([world.program, command], env={**world.env, "COLUMNS": "90"}, stdout=theirs, check=True)
        os.close(theirs)
        output = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as screen:
            while chunk := screen.read(4096):
                output += chunk
        lines = output.decode().replace("\x1b[1m", "").replace("\x1b[0m", "").splitlines()
        assert len(lines) == (4 if command == "list" else 5)
        assert max(map(width, lines)) <= 90
        assert "\x1b" not in "".join(lines)


def test_the_shell_completes_commands_and_task_ids(world, mcp):
    def completions(line):
        words = {"_VK_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return world.vk(env=words).stdout.split()

    task = mcp.create()
    assert completions("vk spr") == ["sprint"]
    assert completions("vk done task_") == [task]
    for _ in range(250):
        mcp.create()
    assert completions(f"vk show {task[-6:-1]}") == [task[-6:]]
