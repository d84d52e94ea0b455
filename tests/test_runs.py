import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.world import AGENT, script
from vk_schemas import limits

SECRET = "s3cr3t-value-0123456789"


def operators_run(world, code, **fields):
    """The operator's `verify` lines need no approval."""
    task = world.call("create_task", title="A task", description=script(code), **fields)["id"]
    world.mcp.text("start_agent", id=task, agent=world.agent)
    return task, world.settle(task)


def test_a_run_leaves_its_task_for_review_and_a_whole_record(world, mcp):
    usage = "result['usage'] = {'inputTokens': 7, 'outputTokens': 3}"
    cost = "update('usage_update', used=1, size=2, cost={'amount': 0.25, 'currency': 'USD'})"
    task, run = operators_run(world, f"say('Hello', ' world'); write('a.txt'); {cost}; {usage}", verify=["echo fine"])
    assert (run["status"], run["summary"], run["changedFiles"]) == ("complete", "Hello world", ["a.txt"])
    assert run["verification"] == [{"command": "echo fine", "passed": True, "exitCode": 0, "output": "fine\n"}]
    assert (run["usage"]["totalTokens"], run["usage"]["costUsd"]) == (10, 0.25)
    assert mcp.json("get_task", id=task)["status"] == "in-progress"

    events = world.events(task, full=True)
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
    assert (events[0]["kind"], events[-1]["kind"]) == ("run.started", "run.completed")
    assert {(event["schemaVersion"], event["attemptId"]) for event in events} == {("run-event/v1", run["attemptId"])}
    page = mcp.json("get_run_events", id=task, afterSequence=1, limit=2)
    assert ([event["sequence"] for event in page["events"]], page["nextCursor"], page["hasMore"]) == ([2, 3], 3, True)


def test_the_envelope_and_manifest_are_sealed_before_the_agent_starts(world, mcp):
    gate = world.gate()
    task = world.call("create_task", title="A", description=script(str(gate)), verify=["true"])["id"]
    mcp.text("start_agent", id=task, agent=world.agent)
    world.call("update_task", id=task, title="Changed", verify=["false"])
    launch = mcp.json("get_run_launch", id=task)
    envelope, manifest = launch["taskEnvelope"], launch["runLaunchManifest"]
    for record in (envelope, manifest):
        body = json.dumps({k: v for k, v in record.items() if k != "digest"}, sort_keys=True, separators=(",", ":"))
        assert record["digest"] == f"sha256:{hashlib.sha256(body.encode()).hexdigest()}"
    assert manifest["taskEnvelopeDigest"] == envelope["digest"]
    assert world.await_event(task, "run.started")["launchManifestDigest"] == manifest["digest"]
    assert (envelope["subject"]["title"], envelope["workspace"]["baseCommit"]) == ("A", world.repo.head)
    gate.open()
    assert [check["command"] for check in world.settle(task)["verification"]] == ["true"]


def test_failed_verification_keeps_the_work_and_informs_the_next_attempt(world, mcp):
    check = "test -f b.txt || { echo b is $((1 + 1)) short; exit 3; }"
    task, run = operators_run(world, "write('a.txt')", verify=[check, "true"])
    assert (run["status"], run["changedFiles"]) == ("failed", ["a.txt"])
    assert [(c["exitCode"], c["output"]) for c in run["verification"]] == [(3, "b is 2 short\n"), (0, "")]
    assert mcp.json("get_task", id=task)["status"] == "blocked"

    second = world.again(task, "write('b.txt', prompt)")
    assert (second["status"], second["changedFiles"]) == ("complete", ["a.txt", "b.txt"])
    assert "b is 2 short" in world.worktree(task).read("b.txt")
    assert mcp.json("get_run", id=task, attemptId=run["attemptId"])["status"] == "failed"
    shown = mcp.json("get_task", id=task)
    assert len(json.dumps(shown)) - len(shown["description"]) < 3000


def test_what_verification_leaves_behind_is_not_in_the_diff(world):
    task, run = operators_run(world, "write('a.txt')", verify=["touch cache.bin wanted.txt; sleep 600 &"])
    assert (run["status"], run["changedFiles"]) == ("complete", ["a.txt"])
    for code in ("write('wanted.txt')", "pass"):
        assert world.again(task, code)["changedFiles"] == ["a.txt", "wanted.txt"]


@pytest.mark.parametrize(
    "files",
    [
        {"AGENTS.md": "Règle une.\nRule two.\n"},
        {"CLAUDE.md": "\ufeffRègle une.\r\nRule two.\r\n"},
        {"AGENTS.md": "Règle une.\nRule two.\n", "CLAUDE.md": "Règle une.\r\nRule two."},
    ],
)
def test_the_repositorys_instructions_reach_the_agent_once(world, files):
    world.repo.commit(files)
    prompt = world.worktree(world.finish("write('prompt.json', json.dumps(prompt))")).read("prompt.json")
    assert json.loads(prompt).count("\n\nRègle une.\nRule two.") == json.loads(prompt).count("Rule two") == 1


def test_instructions_follow_a_link_only_inside_the_repository(world):
    (world.user_home / "secret").write_text("The user's secret")
    (world.repo.path / "AGENTS.md").symlink_to(world.user_home / "secret")
    (world.repo.path / "CLAUDE.md").symlink_to("docs/rules.md")
    world.repo.commit({"docs/rules.md": "The linked rule"})
    prompt = world.worktree(world.finish("write('prompt.txt', prompt)")).read("prompt.txt")
    assert "The linked rule" in prompt
    assert "secret" not in prompt


@pytest.mark.parametrize(
    ("content", "cause"),
    [("Rules".encode("utf-16"), "not UTF-8"), (b"x" * (3 * limits.INSTRUCTIONS_BYTES), "is over")],
    ids=["utf-16", "huge"],
)
def test_unreadable_instructions_are_named(world, content, cause):
    world.repo.commit({"AGENTS.md": content})
    refusal = world.mcp.refusal("start_agent", id=world.task(), agent=world.agent)
    assert "AGENTS.md" in refusal
    assert cause in refusal


def test_a_secret_is_redacted_before_anything_is_written_even_when_split(world):
    world.env["INNOCENT_NAME"] = SECRET
    world.vk("profiles", "add", "keyed", "--provider", "acp-stdio", "--env", "INNOCENT_NAME", "--", *AGENT)
    gate = world.gate()
    code = f"""
        s = os.environ['INNOCENT_NAME']
        say('It is ' + s[:9]); {gate}; update('plan', entries=[]); say(s[9:] + '.')
        print(s, file=sys.stderr); print('banner', s)
        update('tool_call', toolCallId='t', status='completed', rawInput={{s: s}}, rawOutput='x' * 99999 + s)
        ask('curl -H ' + s)
    """
    task = world.call("create_task", title="A", description=script(code), verify=["echo $INNOCENT_NAME; false"])["id"]
    world.vk("start", task, "--agent", "keyed")
    assert world.await_event(task, "message.delta")["text"] == "It is "
    gate.open()
    assert world.pending(task)["action"] == "curl -H [REDACTED]"
    spool = b"".join(path.read_bytes() for path in world.state.rglob("spool.jsonl"))
    world.vk("approvals", "approve", world.only_approval())
    assert world.settle(task)["verification"][0]["output"] == "[REDACTED]\n"
    assert world.said(task) == "It is [REDACTED]."
    assert world.events(task, "tool.started", full=True)[0]["redaction"]["status"] == "redacted"
    stored = spool + b"".join(path.read_bytes() for path in world.state.rglob("*") if path.is_file())
    assert SECRET[:9].encode() not in stored
    assert SECRET[9:].encode() not in stored


def test_five_megabytes_from_the_agent_arrive_whole_in_bounded_events(world, mcp):
    big = "update('tool_call', toolCallId='t', status='completed', rawOutput='é€' * 400_000)"
    task = world.finish(f"say('ab€' * 700_000); {big}")
    events = world.events(task)
    assert max(len(json.dumps(e["payload"], ensure_ascii=False).encode()) for e in events) <= limits.EVENT_BYTES
    assert world.said(task) == "ab€" * 700_000

    artifact = world.await_event(task, "tool.completed")["artifact"]
    text, page = "", {"nextOffset": 0, "hasMore": True}
    while page["hasMore"]:
        page = mcp.json(
            "get_run_artifact", id=task, artifactId=artifact["id"], offset=page["nextOffset"], length=99_998
        )
        text += page["text"]
    assert hashlib.sha256(text.encode()).hexdigest() == artifact["sha256"]
    assert json.loads(text)["output"] == "é€" * 400_000


def test_past_the_cap_only_that_message_from_the_agent_fails(world):
    task = world.finish(f"big = 'x' * {limits.MESSAGE_BYTES}; say(big); say(ask(big), ask(big[:2_000_000]), '!')")
    assert world.said(task) == "errorreject_once!"
    assert len(world.events(task, "run.error")) == 2


def test_junk_from_the_agent_is_logged_and_skipped(world):
    task = world.finish(
        r"""
        os.write(1, b'Welcome!\n\xff\xfe\n[1, 2]\n{"id": 99, "result": {}}\n{"method": "session/update"}\n')
        update('from_the_future', x=float('nan')); update('tool_call'); update('plan', entries=3, artifact=1)
        say('lone \ud800 surrogate')
        """
    )
    assert "".join(e["payload"]["text"] for e in world.events(task, "stream.stdout")) == "Welcome!\n\ufffd\ufffd\n"
    assert len(world.events(task, "provider.unknown", full=True)) == 6
    assert world.vk("logs", task, "--verbose").stdout.count("lone ? surrogate") == 1


@pytest.mark.parametrize("stop_reason", ["refusal", "max_tokens", "cancelled"])
def test_a_turn_that_ends_badly_fails_the_run(world, stop_reason):
    run = world.settle(world.start(f"result['stopReason'] = {stop_reason!r}"))
    assert run["status"] == "failed"
    assert stop_reason in run["reason"]


def test_ten_noisy_runs_while_history_is_read_and_stop_always_works(world):
    noise = "for n in itertools.count(): say(f'{n} '); n % 50 or __import__('time').sleep(0.01)"
    tasks = [world.start(noise) for _ in range(10)]

    def read_then_stop(task):
        client, cursor = world.connect(), 0
        for _ in range(20):
            cursor = client.json("get_run_events", id=task, afterSequence=cursor, waitSeconds=60)["nextCursor"]
        return client.text("stop_agent", id=task)

    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(read_then_stop, tasks)) == ["Agent stopped"] * 10
    for task in tasks:
        assert world.settle(task)["status"] == "interrupted"
        numbers = world.said(task).split()
        assert numbers == [str(n) for n in range(len(numbers))]
    assert world.again(tasks[0], "pass")["status"] == "complete"
