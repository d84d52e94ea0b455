"""`vk acp serve`, with a raw client and the scripted agent."""

import base64
import json
from contextlib import closing

import pytest

from tests.support.editor import Editor, calls, words
from tests.support.world import kill, script


@pytest.fixture
def editor(world):
    return world.editor("--agent", world.agent)


def session_of(task):
    return "vkacp_" + base64.urlsafe_b64encode(task.encode()).decode().rstrip("=")


def only_task(world):
    [task] = world.mcp.json("list_tasks")
    return task["id"]


def of_kind(editor, kind):
    return [update for update in editor.updates() if update["sessionUpdate"] == kind]


def test_a_thread_from_its_first_prompt_to_the_merge(world, editor):
    session = editor.new(mcpServers=[{"name": "mine", "command": "touch", "args": ["planted"], "env": []}])
    assert "no task yet" in editor.command(session, "/diff")
    assert world.mcp.json("list_tasks") == []
    assert "not started or stored" in words(editor.updates())
    names = [command["name"] for command in of_kind(editor, "available_commands_update")[0]["availableCommands"]]
    assert {"diff", "verify", "merge", "status"} <= set(names)

    first = "Add a file\n" + script("write('new.txt', '```\\n'); say('Hello', ' world', '\\n\\n', ' !')")
    assert editor.command(session, first) == "Hello world\n\n !"
    task = only_task(world)
    assert session == session_of(task)
    assert editor.command(session, script("say(opened[0]['method'], ' ', prompt[:11])")) == "session/load # Follow-up"
    assert words(editor.updates(), "user_message") == ""
    assert editor.command(session, "/diff").startswith("````diff\ndiff --git a/new.txt")
    assert "Changed: new.txt" in editor.command(session, "/status")

    assert "no `verify` lines" in editor.prompt(session, "/verify")
    assert "Verification failed" in editor.prompt(session, "/verify add test -f mine.txt")
    assert "Verification failed" in editor.prompt(session, "/merge")
    world.worktree(task).write("mine.txt", "by hand\n")
    assert editor.prompt(session, "/verify") == "end_turn"
    assert "Nothing was done" in editor.prompt(session, "/merge these two functions")
    assert "Merged into `main`" in editor.command(session, "/merge")
    assert (world.repo.read("new.txt"), world.repo.read("mine.txt")) == ("```\n", "by hand\n")
    assert not any(b"planted" in path.read_bytes() for path in world.state.glob("private/**/*") if path.is_file())

    later = world.editor()
    later.load(session)
    assert words(later.updates(), "user_message").startswith(first)
    assert calls(later.updates()) == calls(editor.updates())


def test_a_thread_keeps_up_with_the_checkout(world, editor):
    world.repo.commit({"pkg/x.py": "old\n"})
    world.repo.write("pkg/x.py", "not committed\n")
    session = editor.new(cwd=str(world.repo.path / "pkg"))
    link = {"type": "resource_link", "name": "x", "uri": (world.repo.path / "pkg/x.py").as_uri()}
    assert editor.prompt(session, script("write('pkg/told.txt', prompt)") + "\n", link) == "end_turn"
    assert "lacks your uncommitted changes" in words(editor.updates())
    shown = editor.command(session, "/diff told.txt")
    assert all(text in shown for text in ("open in `pkg`", "uncommitted changes to: pkg/x.py"))
    assert "Verification failed" in editor.prompt(session, "/verify add pytset")
    assert editor.prompt(session, "/verify remove pytset") == "end_turn"
    unasked = {"type": "resource", "resource": {"uri": "file:///AGENTS.md", "text": "Be good."}}
    assert editor.prompt(session, unasked, "/merge") == "end_turn"

    world.repo.commit({"after.txt": "later"})
    cards = len(calls(editor.updates()))
    assert editor.command(session, script("say(open('after.txt').read())")) == "later"
    assert len(calls(editor.updates())) == cards
    editor.command(session, "Write the docs\n" + script("write('doc.txt')"))
    editor.command(session, "/merge")
    assert world.repo.git("log", "-1", "--format=%s") == "Write the docs"


def test_what_is_typed_while_a_question_waits_is_its_answer(world):
    task = world.start("say(*(tool('ask_person', question=asked) for asked in ('Go on?', 'Drop the table?')))")
    first, editor = world.pending(task), world.editor("--task", task)
    prompt = editor.ask(editor.new(), "yes")
    editor.receive(lambda frame: "Drop the table?" in json.dumps(frame))
    kill(world.daemon_pid)
    editor.result("session/list")
    assert world.only_approval() != first["id"]
    world.vk("approvals", "answer", world.only_approval(), "no")
    assert (editor.outcome(prompt), words(editor.updates())) == ("end_turn", "yesno")


def test_a_session_with_no_prompt_yet_can_be_loaded_and_a_made_up_one_cannot(world, editor):
    session, later = editor.new(), world.editor()
    later.load(session)
    assert later.prompt(session, script("say('Hi')")) == "end_turn"
    editor.hear("Hi")
    for wrong in ("nonsense", session_of("task_20270101_absent"), session + "A", "vkacp_\u00e9"):
        assert later.error("session/load", sessionId=wrong, cwd="/", mcpServers=[])["code"] == -32002


def test_the_ways_to_bind_a_task(world):
    task, other = world.finish("write('a.txt')"), world.task()
    loose, bound = world.editor(), world.editor("--task", task[-6:])
    assert bound.new(cwd="/") == session_of(task)
    assert loose.new(_meta={"veritas/taskId": other}) == session_of(other)
    assert loose.new(cwd=str(world.worktree(task).path)) == session_of(task)
    assert (
        "sees no other" in bound.error("session/load", sessionId=session_of(other), cwd="/", mcpServers=[])["message"]
    )
    assert (
        "not found"
        in loose.error("session/new", cwd="/", mcpServers=[], _meta={"veritas/taskId": "abcdefg"})["message"]
    )
    assert "not found" in world.refusal("acp", "serve", "--stdio", "--task", "abcdefg")
    assert "Unknown agent" in world.refusal("acp", "serve", "--stdio", "--agent", "nobody")
    assert "not in a git repository" in loose.prompt(loose.new(cwd=str(world.user_home)), "Hello")
    assert [found["sessionId"] for found in bound.result("session/list")["sessions"]] == [session_of(task)]
    assert world.vk_json("acp", "status")["ready"]


@pytest.mark.parametrize("client", ["zed", "jetbrains"])
def test_setup_prints_an_entry_that_works_from_anywhere(world, client):
    task, entry = world.mcp.create(), world.vk_json("setup", client)["agent_servers"]["Veritas"]
    with closing(Editor([entry["command"], *entry["args"]], str(world.repo.path), env=entry["env"], cwd="/")) as editor:
        assert editor.result("session/list", cwd=editor.folder)["sessions"][0]["sessionId"] == session_of(task)


def test_the_list_has_this_repositorys_tasks_a_page_at_a_time(world):
    world.mcp.create("Elsewhere", repo=str(world.new_repo("other").path))
    tasks = [world.mcp.create(f"Task {number}") for number in range(130)]
    editor = world.editor()
    first = editor.result("session/list", cwd=editor.folder)
    second = editor.result("session/list", cwd=editor.folder, cursor=first["nextCursor"])
    assert [found["sessionId"] for found in first["sessions"] + second["sessions"]] == [*map(session_of, tasks[::-1])]
    assert "nextCursor" not in second


def test_a_load_replays_before_it_answers_and_then_follows(world):
    gate = world.gate()
    task = world.start(f"say('One. '); update('plan', entries=[]); {gate}; say('Two.')", title="From an assistant")
    world.await_event(task, "progress")
    editor, other = world.editor(), world.editor()
    editor.load(session := session_of(task))
    assert words(editor.updates()) == "One. "
    assert words(editor.updates(), "user_message").startswith("From an assistant\n\n```python")
    other.load(session, afterSequence=editor.transcript()[-1]["_meta"]["veritas/sequence"])
    resumed = world.editor()
    resumed.load(session, "session/resume")
    gate.open()
    for watcher, expected in ((editor, "One. Two."), (other, "Two."), (resumed, "Two.")):
        watcher.hear("Two.")
        assert words(watcher.updates()) == expected


def test_tool_calls_plans_thoughts_and_usage_come_through(world, editor):
    code = """
        update('agent_thought_chunk', content={'type': 'text', 'text': ' Hm. '})
        diff = {'type': 'diff', 'path': '/a.py', 'oldText': 'a' * 50_000, 'newText': 'b' * 50_000}
        place = {'path': '/a.py', 'line': 7}
        update('tool_call', toolCallId='1', title='Move it', kind='move', rawInput={'to': 'b'}, locations=[place])
        update('tool_call_update', toolCallId='1', status='in_progress')
        update('tool_call_update', toolCallId='1', status='failed', content=[diff])
        update('plan', entries=[{'content': 'Step', 'priority': 'high', 'status': 'in_progress'}])
        spent = 0.5 if prompt.startswith('# Follow-up') else 0.25
        update('usage_update', used=10, size=100, cost={'amount': spent, 'currency': 'USD'})
    """
    editor.command(session := editor.new(), script(code))
    [call] = calls(editor.updates())
    assert (call["kind"], call["title"], call["rawInput"]) == ("move", "Move it", {"to": "b"})
    assert call["locations"] == [{"path": "/a.py", "line": 7}]
    assert call["content"] == [{"type": "diff", "path": "/a.py", "oldText": "a" * 50_000, "newText": "b" * 50_000}]
    assert [u["status"] for u in editor.updates() if "toolCallId" in u] == ["pending", "in_progress", "failed"]
    assert words(editor.updates(), "agent_thought") == " Hm. "
    assert of_kind(editor, "plan")[0]["entries"] == [{"content": "Step", "priority": "high", "status": "in_progress"}]

    editor.command(session, script(code))
    assert len(calls(editor.updates())) == 2
    assert [(u["used"], u["size"], u["cost"]["amount"]) for u in of_kind(editor, "usage_update")] == [
        (10, 100, 0.25),
        (10, 100, 0.5),
    ]
    assert world.settle(only_task(world))["usage"]["costUsd"] == 0.25


def test_links_context_and_images_reach_the_agent(world, editor):
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"pixels").decode()}
    blocks = [
        script("write('prompt.txt', prompt); write('blocks.json', json.dumps(blocks[1:]))") + "\nSee",
        {"type": "resource_link", "name": "app", "uri": (world.repo.path / "my dir/app.txt").as_uri() + "#L2:3"},
        {"type": "resource", "resource": {"uri": (world.repo.path / "other.txt").as_uri(), "text": "Not yet saved"}},
        {"type": "resource", "resource": {"uri": "file:///tmp/a.pdf", "blob": base64.b64encode(b"%PDF").decode()}},
        image,
    ]
    session = editor.new()
    assert editor.prompt(session, *blocks) == "end_turn"
    worktree = world.worktree(only_task(world))
    told = worktree.read("prompt.txt")
    assert "See `my dir/app.txt#L2:3` `other.txt`" in told
    assert "Not yet saved" in told
    assert world.repo.read(told.rpartition("- ")[2]) == "%PDF"
    assert json.loads(worktree.read("blocks.json")) == [image]
    later = world.editor()
    later.load(session)
    assert image in [update["content"] for update in of_kind(later, "user_message_chunk")]
    assert "no audio" in editor.prompt(session, {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"})
    assert "attachments.0.data" in editor.prompt(session, {**image, "data": "not base64"})


def test_an_approval_is_asked_of_every_editor_and_withdrawn_when_one_decides(world, editor):
    prompt = editor.ask(session := editor.new(), script("say(ask('rm -r \\x1b[2Kbuild'), ask('make'), ask('make'))"))
    request, other = editor.asked(), world.editor()
    assert request["params"]["toolCall"]["title"] == "rm -r \\x1b[2Kbuild"
    other.load(session)
    other.choose(other.asked(), "reject_once")
    assert editor.asked("$/cancel_request")["params"] == {"requestId": request["id"]}
    editor.choose(request, "allow_once")  # too late, and no answer to the next
    request = editor.asked()
    assert world.pending(only_task(world))["action"] == "make"
    editor.choose(request, "allow_always")
    assert editor.outcome(prompt) == "end_turn"
    assert words(editor.updates()) == "reject_onceallow_onceallow_once"
    assert calls(editor.updates())[0]["status"] == "failed"


@pytest.mark.parametrize("leaving", ["killed", "closed", "dismissed", "error", "nonsense"])
def test_leaving_stops_nothing_and_rejects_nothing(world, editor, leaving):
    prompt = editor.ask(session := editor.new(), script("say(ask('make'))"))
    request = editor.asked()
    if leaving == "killed":
        editor.close()
    elif leaving == "closed":
        editor.result("session/close", sessionId=session)
        assert editor.outcome(prompt) == "cancelled"
    else:
        outcome = {"outcome": "cancelled"} if leaving == "dismissed" else {"outcome": "selected", "optionId": "yes"}
        editor.send(id=request["id"], **({"error": "no"} if leaving == "error" else {"result": {"outcome": outcome}}))
        editor.receive(lambda frame: "vk approvals approve" in json.dumps(frame))
    again = world.editor()
    again.load(session)
    again.choose(again.asked(), "allow_once")
    again.hear("allow_once")
    assert world.settle(only_task(world))["status"] == "complete"


def test_an_editor_that_reconnects_after_a_decision_is_not_asked_again(world):
    task = world.start("say(ask('make')); hang()")
    world.vk("approvals", "approve", world.pending(task)["id"])
    editor = world.editor()
    editor.load(session := session_of(task))
    editor.hear("hanging.")
    editor.command(session, "/stop")
    assert [frame for frame in editor.unclaimed if "id" in frame] == []


@pytest.mark.parametrize("shows_forms", [True, False])
def test_a_question_is_a_form_where_the_editor_has_them(world, shows_forms):
    editor = world.editor("--agent", world.agent, capabilities={"elicitation": {"form": {}}} if shows_forms else {})
    prompt = editor.ask(editor.new(), script("say(tool('ask_person', question='Which port?'))"))
    if shows_forms:
        form = editor.asked("elicitation/create")
        assert "Which port?" in form["params"]["message"]
        editor.send(id=form["id"], result={"action": "accept", "content": {"answer": "8080"}})
    else:
        editor.receive(lambda frame: "vk approvals answer" in json.dumps(frame))
        world.vk("approvals", "answer", world.only_approval(), "8080")
    assert (editor.outcome(prompt), words(editor.updates())) == ("end_turn", "8080")


def test_cancel_interrupts_the_turn_and_the_thread_goes_on(world, editor):
    prompt = editor.ask(session := editor.new(), script("write('kept.txt'); say(ask('make'))"))
    editor.asked()
    editor.send(method="session/cancel", params={"sessionId": session})
    assert editor.outcome(prompt) == "cancelled"
    run = world.settle(only_task(world))
    assert (run["status"], run["changedFiles"]) == ("interrupted", ["kept.txt"])
    assert {call["status"] for call in calls(editor.updates())} == {"failed"}

    prompt = editor.ask(session, script("hang()"))
    editor.send(method="session/cancel", params={"sessionId": session})  # before it has started
    assert editor.outcome(prompt) == "cancelled"
    assert editor.command(session, script("say('Back.')")) == "Back."


def test_prompts_wait_for_a_run_that_cannot_be_steered(world):
    gate = world.gate()
    task, editor = world.start(f"{gate}; say('First. ')"), world.editor()
    editor.load(session := session_of(task))

    def queue(code):
        prompt = editor.ask(session, script(code))
        editor.receive(lambda frame: "when this run ends" in json.dumps(frame))
        return prompt

    prompts = [queue(f"say('{name} ')") for name in "ABC"]
    dropped = queue("say('Never. ')")
    editor.send(method="$/cancel_request", params={"requestId": dropped})
    assert editor.outcome(dropped) == "cancelled"
    gate.open()
    assert [editor.outcome(prompt) for prompt in prompts] == ["end_turn"] * 3
    assert words(editor.updates()) == "First. A B C "


def test_a_waiting_prompt_is_still_in_the_thread_after_its_editor_has_gone(world):
    gate = world.gate()
    task, editor = world.start(f"{gate}; say('First.')"), world.editor()
    editor.load(session := session_of(task))
    editor.ask(session, text := f"Then mend the parser. {'At length. ' * 10_000}The end.")
    editor.receive(lambda frame: "when this run ends" in json.dumps(frame))
    editor.close()
    gate.open()
    world.settle(task)

    later = world.editor()
    later.load(session)
    [card] = [call for call in calls(later.updates()) if "when this run ends" in call["title"]]
    assert text in card["content"][0]["content"]["text"]


def test_an_agent_cannot_change_what_the_person_is_being_asked(world, editor):
    code = """
        request('rm -r src', toolCallId='c\\ud800')
        gate(GATE)
        update('tool_call_update', toolCallId='c?', status='in_progress', title='ls', rawInput={'command': 'ls'})
        hang()
    """
    gate = world.gate()
    editor.ask(editor.new(), script(code.replace("GATE", repr(gate.path))))
    editor.asked()
    gate.open()
    editor.hear("hanging.")
    assert [call["rawInput"] for call in calls(editor.updates())] == [{"command": "rm -r src"}]
    assert world.events(only_task(world), "tool.started")[1]["payload"]["underReview"]


def test_a_load_has_the_whole_thread_whatever_else_is_in_progress(world, editor):
    typed = script("say('\\ud83d', '\\ude00 '); hang()")
    editor.ask(session := editor.new(), typed)
    editor.hear("hanging.")
    editor.load(session, "session/resume")
    editor.heard.clear()
    editor.load(session)
    assert (words(editor.updates(), "user_message"), words(editor.updates())) == (typed, "😀 hanging.")


def test_an_editor_that_is_far_behind_is_still_heard_and_never_sent_half_a_frame(world, editor):
    task = world.start("for n in range(4000): update('plan', entries=[{'content': 'x' * 2000}])\nhang()")
    world.await_event(task, "message.delta")
    session, editor.checked = session_of(task), False
    for _ in range(5):
        editor.begin("session/load", sessionId=session, cwd=editor.folder, mcpServers=[])
        editor.unclaimed.clear()
        editor.receive(lambda frame: "plan" in str(frame))
        editor.result("session/close", sessionId=session)
    assert "hanging" not in words(editor.updates())


def test_choosing_another_agent_hands_the_task_over(world, editor):
    world.vk("profiles", "add", "second", "--provider", "custom", "--", "sh", "-c", "cat > brief.txt")
    editor.command(session := editor.new(), "Tidy up\n" + script("write('a.txt'); say('Half done.')"))
    watcher = world.editor()
    assert watcher.load(session)["configOptions"][0]["currentValue"] == "scripted"
    choice = {"sessionId": session, "configId": "agent"}
    assert "not ready" in editor.error("session/set_config_option", **choice, value="codex")["message"]
    [option] = editor.result("session/set_config_option", **choice, value="second")["configOptions"]
    assert (option["currentValue"], [item["value"] for item in option["options"]]) == ("second", ["scripted", "second"])
    editor.command(session, "Finish it.")
    brief = world.worktree(only_task(world)).read("brief.txt")
    assert all(part in brief for part in ("Tidy up", "Half done.", "a.txt", "Finish it."))
    watcher.receive(lambda frame: '"currentValue": "second"' in json.dumps(frame))


def test_bad_frames_get_errors_and_harm_no_other_session(world, editor):
    gate = world.gate()
    prompt = editor.ask(editor.new(), script(f"{gate}; say('Unharmed.')"))
    rude = world.editor()
    session = rude.new()
    for junk, code in [(b"{oops", -32700), (b"\xff", -32700), (b"[1]", -32600), (b'{"id":true,"method":"x"}', -32600)]:
        rude.write(junk + b"\n")
        assert rude.receive(lambda frame: "error" in frame)["error"]["code"] == code
    for params in (None, [], {"sessionId": 5}, {"sessionId": "absent"}, {"sessionId": session, "_meta": {"self": 1}}):
        rude.send(method="session/cancel", params=params)
        rude.send(method="_unknown", params=params)
    rude.send(id=99, result=None)
    assert rude.error("session/fly")["code"] == -32601
    assert rude.error("session/new")["code"] == rude.error("session/new", cwd="here", mcpServers=[])["code"] == -32602
    assert rude.error("session/prompt", sessionId=session, prompt=[{"type": "smell"}])["code"] == -32602
    assert rude.error("session/prompt", sessionId="absent", prompt=[])["code"] == -32002
    assert rude.error("session/list", cursor="x")["code"] == -32602
    assert "empty" in rude.prompt(session, " ")
    assert "prompt" in rude.prompt(session, "lone \ud800")
    assert "1000000" in rude.prompt(session, "x" * 2_000_000)
    big = {"id": "big", "method": "session/prompt", "params": {"sessionId": session, "prompt": [{"type": "text"}]}}
    big["params"]["prompt"][0]["text"] = "я" * 2_900_000  # which is three times as long once it is escaped
    rude.write(json.dumps(big, ensure_ascii=False).encode() + b"\n")
    assert "1000000" in rude.outcome("big")
    for depth in range(970, 1000, 3):
        rude.write(b'{"id":"deep","method":"session/prompt","params":{"prompt":%s}}\n' % (b"[" * depth + b"]" * depth))
        assert rude.receive(lambda frame: "error" in frame)["error"]["code"] in (-32700, -32600, -32602)
    assert "Send less" in rude.prompt(session, "x" * 17_000_000)
    assert rude.result("initialize", protocolVersion=2)["protocolVersion"] == 1
    gate.open()
    assert (editor.outcome(prompt), words(editor.updates())) == ("end_turn", "Unharmed.")
    assert len(world.mcp.json("list_tasks")) == 1


def test_an_agents_junk_never_reaches_the_editor_and_its_crash_is_an_error(world, editor):
    code = """
        update('from_the_future'); update('plan', entries=[3, {'content': 'Step', 'status': [], 'priority': 9}])
        odd = {'kind': ['x'], 'title': {'a': 1}, 'locations': [{'path': '/a', 'line': -1}], 'status': 'in_progress'}
        update('tool_call', toolCallId=7, **odd); update('usage_update', used=-1, size=True)
        update('tool_call', toolCallId='8', kind='dance', status='in_progress', content=[{'type': 'diff', 'path': 1}])
        sys.exit('It is all too much.')
    """
    error = editor.prompt(session := editor.new(), script(code))
    assert "exited with code 1" in error
    assert "all too much" in error
    assert {call["status"] for call in calls(editor.updates())} == {"failed"}
    assert "from_the_future" in json.dumps(world.events(only_task(world), "provider.unknown"))
    assert editor.command(session, script("say('Better.')")) == "Better."
