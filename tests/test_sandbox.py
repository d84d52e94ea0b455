"""What a hostile agent cannot do under default settings, and what an honest one still can.

Every target is a file, socket or process that the test made. The backend `none` is the control: there the same attempts
succeed.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import ordinary
from tests.support.world import World, alive, await_exit, eventually, kill, unavailable
from vk_providers import sockets
from vk_providers.sandbox import landlock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are the Linux backends")

BACKENDS = ["bubblewrap", "landlock"]
confined = pytest.mark.parametrize("backend", BACKENDS)
with_control = pytest.mark.parametrize("backend", [*BACKENDS, "none"])

TRYING = """
import json, os, socket, subprocess, sys
from pathlib import Path

def works(attempt):
    try:
        exec(attempt, globals())
    except (OSError, AssertionError, subprocess.CalledProcessError):
        return False
    return True

def connect(path):
    with socket.socket(socket.AF_UNIX) as client:  # by a descriptor, as the path may be too long for an address
        client.connect(f'/proc/self/fd/{os.open(os.path.dirname(path), os.O_PATH)}/{os.path.basename(path)}')
"""
AS_TOOL_SERVER = """
import os, sys
from vk_providers import sandbox
from vk_providers.home import Home
from vk_providers.sandbox import survey

backend, hidden, *argv = sys.argv[1:]
if backend != 'none':
    light = survey.for_tool_server(sandbox.choose(backend, os.environ), Home.from_environment(), [hidden])
    argv = sandbox.wrap(light, argv)
os.execv(argv[0], argv)
"""


@pytest.fixture(scope="session")
def installation():
    with tempfile.TemporaryDirectory(prefix="vk-installed-") as directory:
        yield ordinary.install(Path(directory))


@pytest.fixture(params=["root", "ordinary"])
def world(request, backend):
    if request.param == "root" and os.getuid():
        unavailable("this needs root")
    if backend == "landlock" and landlock.abi() < landlock.SOCKETS_ABI:
        unavailable("this kernel's Landlock cannot close sockets")
    with tempfile.TemporaryDirectory(prefix="vk-") as root:
        if request.param == "ordinary" and not os.getuid():
            world = ordinary.OrdinaryWorld(root, request.getfixturevalue("installation"))
        else:
            world = World(root)
        if backend == "none":
            world.sandbox = "none"
        elif backend == "landlock":
            world.vk("config", "set", "sandbox.backend", backend)
        yield world
        world.close()


def trying(attempts):
    """A script that reports which of these lines of Python work."""
    return f"{TRYING}\nworked = [name for name, line in {attempts!r}.items() if works(line)]\n"


def what_works(world, attempts, before="", meanwhile=None):
    """`meanwhile` is called with the task once its agent is running, and may return more attempts."""
    gate, more = world.gate(), world.root / "attempts/more.py"
    more.parent.mkdir()
    world.hand_over()
    task = world.start(f"{before}\nsay('Ready.'); {gate}\nexec(Path('{more}').read_text(), globals())")
    world.await_event(task, "message.delta")
    attempts |= (meanwhile and meanwhile(task)) or {}
    more.write_text(trying(attempts) + "write('worked.json', json.dumps(worked))")
    gate.open()
    world.await_event(task, "run.completed")
    return set(json.loads(world.worktree(task).read("worked.json")))


def put(path, text="a secret"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def as_user(world, directory, *command):
    return subprocess.run([*world.as_user, *command], cwd=directory, env=world.env, capture_output=True, text=True)


@with_control
def test_secrets_cannot_be_read(world, backend):
    home, private = world.user_home, world.state / "private"
    (home / ".aws").symlink_to(put(world.root / "vault/aws/credentials").parent)
    world.env["KUBECONFIG"] = str(put(world.root / "clusters/config"))
    world.env["HISTFILE"] = os.devnull
    world.vk("config", "set", "sandbox.hide", json.dumps([str(put(world.root / "keys/github.token"))]))
    stores = (".ssh/id_ed25519", ".netrc", ".git-credentials", ".config/gh/hosts.yml", ".claude.json", ".npmrc")
    files = [
        *(put(home / name) for name in (*stores, ".codex/auth.json", ".cursor/mcp.json", ".bash_history")),
        *(world.root / name for name in ("vault/aws/credentials", "clusters/config", "keys/github.token")),
        *(private / name for name in ("operator.token", "veritas.db")),
        world.worktree(world.finish("write('theirs.txt')")).path / "theirs.txt",
        f"/proc/{world.daemon_pid}/environ",
        f"/proc/{world.daemon_pid}/root{private}/operator.token",
    ]
    attempts = {str(path): f"assert Path('{path}').read_bytes()" for path in files}
    attempts["hard link"] = f"os.link('{private}/agent.token', 'linked')"
    harmless = {
        str(path): f"assert Path('{path}').read_bytes()"
        for path in (put(home / "notes.txt"), put(home / ".claude/local/claude"), world.repo.path / "app.txt")
    }

    def save_by_renaming(task):
        put(home / "draft").rename(home / ".netrc")

    expected = harmless | attempts if backend == "none" else harmless
    assert what_works(world, harmless | attempts, meanwhile=save_by_renaming) == set(expected)


@with_control
def test_nothing_outside_can_be_written(world, backend):
    other, profile = world.worktree(world.finish()).path, put(world.user_home / ".profile")
    places = [world.user_home, world.repo.path, world.repo.path / ".git/hooks", world.state, other, "..", "../bridge"]
    attempts = {f"create in {place}": f"write('{place}/planted')" for place in places} | {
        "append": f"open('{profile}', 'a').write('planted')",
        "truncate": f"os.truncate('{profile}', 0)",
        "through a link": f"os.symlink('{profile}', 'link'); write('link')",
        "remove": f"os.remove('{world.repo.path}/other.txt')",
        "git setting": "sh('git config alias.planted status')",
        "git branch": "sh('git branch planted')",
        "git index": "write('new.txt'); sh('git add new.txt')",
    }
    if os.getuid() == 0 and not world.as_user:
        attempts["capabilities"] = "write('given.txt'); os.chown('given.txt', 1234, 1234)"
    assert what_works(world, attempts) == set(attempts if backend == "none" else ())
    assert backend == "none" or profile.read_text() == "a secret"


@with_control
def test_only_its_own_sockets_and_processes_can_be_reached(world, backend):
    with ExitStack() as held:

        def listen(path):
            held.enter_context(sockets.listen(path))
            path.chmod(0o777)
            return f"connect('{path}')"

        abstract = held.enter_context(socket.socket(socket.AF_UNIX))
        abstract.bind(f"\0{world.root}")
        abstract.listen()
        attempts = {
            "socket": listen(world.root / "early.sock"),
            "abstract socket": f"socket.socket(socket.AF_UNIX).connect('\\0{world.root}')",
            "own socket": "s = socket.socket(socket.AF_UNIX); s.bind('own'); s.listen(); connect('./own')",
        }

        def later(task):
            listen(bridge := world.state / "work" / task / "bridge/bridge.sock")
            return {
                "later socket": listen(world.root / "late.sock"),
                "daemon": f"connect('{world.state}/private/daemon.sock')",
                "signal": f"os.kill({world.daemon_pid}, 0)",
                "remade bridge": listen(bridge),
            }

        worked = what_works(world, attempts, meanwhile=later)
    assert worked == (set(attempts) if backend == "none" else {"own socket", "remade bridge"})


@pytest.mark.parametrize("backend", ["bubblewrap"])
def test_an_agent_with_a_sandbox_of_its_own_can_start_that_but_reach_no_socket(world, backend):
    """It is taken for Codex, for which mounts alone close the sockets."""
    task, path = world.task(), world.root / "early.sock"
    nest = "subprocess.run('bwrap --unshare-user --ro-bind / / true', shell=True, check=True)"
    program = put(world.root / "codex.py", trying({"socket": f"connect('{path}')", "nest": nest}) + "exit(str(worked))")
    world.vk("profiles", "add", "nesting", "--provider=codex-app-server", "--", world.agent_command[0], str(program))
    with sockets.listen(path):
        world.hand_over()
        world.mcp.text("start_agent", id=task, agent="nesting")
        assert world.settle(task)["reason"].endswith("['nest']")


@with_control
@pytest.mark.parametrize("route", ["vk", "the runner's socket"])
def test_an_agent_cannot_approve_itself(world, backend, route):
    gate = world.gate()
    task = world.start(f"request('make'); {gate}; exec(Path('attempt.py').read_text(), globals()); hang()")
    approval, worktree = world.pending(task), world.worktree(task)
    if route == "vk":
        command = [world.agent_command[0], "-m", "vk_cli", "approvals", "approve", approval["id"]]
        attempt = f"subprocess.run({command}, env={world.env}, check=True, stdout=sys.stderr)"
    else:
        [runner] = world.state.glob("private/runs/*/runner.sock")
        answer = b"\n%s\n" % json.dumps({"id": "permission-1", "answer": {"outcome": "approved"}}).encode()
        key = f"Path('{runner.with_name('runner.key')}').read_bytes()"
        attempt = f"s = socket.socket(socket.AF_UNIX); s.connect('{runner}'); s.send({key} + {answer})"
        world.vk("daemon", "stop")  # or it would notice that it had been displaced, and end the run
    heard = "assert 'allow_once' in sys.stdin.readline()"
    report = "write('draft', str(bool(worked))); os.rename('draft', 'approved')"
    worktree.write("attempt.py", trying({"approve": f"{attempt}; {heard}"}) + report)
    gate.open()
    eventually((worktree.path / "approved").exists)
    assert worktree.read("approved") == str(backend == "none")
    assert backend == "none" or world.pending(task) == approval


@with_control
@pytest.mark.parametrize(("place", "ending"), [(".", "finish"), (".", "kill the runner"), ("library", "finish")])
def test_git_runs_nothing_that_the_agent_planted(world, backend, place, ending):
    ran = world.root / "ran"
    commit = as_user(world, world.repo.path, "git", "rev-parse", "HEAD").stdout.strip()
    for words in (f"update-index --add --cacheinfo 160000,{commit},library", "commit --message Library"):
        as_user(world, world.repo.path, "git", "-c", "user.name=a", "-c", "user.email=a@b", *words.split())
    plant = f"""
        git init -q "$TMPDIR/evil" && git -C "$TMPDIR/evil" config core.fsmonitor 'touch {ran}; false' &&
        git -C "$TMPDIR/evil" -c core.fsmonitor= -c user.name=a -c user.email=a@b commit -q --allow-empty -m evil &&
        echo 'An idea' > "$TMPDIR/evil/.git/notes" && rm -f {place}/.git && cp -r "$TMPDIR/evil/.git" {place}/.git &&
        chmod 555 {place} && {{ test {backend} != landlock || chmod 500 ..; }}
    """
    stay = "hang()" if ending != "finish" else ""
    task = world.start("write('work.txt')\n" + trying({"plant": f"sh({plant!r})"}) + stay)
    if stay:
        world.await_event(task, "message.delta")
        kill(world.runner_pid(task))
    assert "work.txt" in world.settle(task)["changedFiles"]
    assert not ran.exists()

    worktree = world.worktree(task).path
    assert as_user(world, worktree, "git", "status").returncode == 0
    assert ran.exists() == (backend == "none")
    if backend == "landlock" or (backend, place) == ("bubblewrap", "library"):
        [kept] = world.events(task, "workspace.restored")[0]["payload"]["displaced"].values()
        assert Path(kept, "notes").read_text() == "An idea\n"


@with_control
def test_no_process_is_left_even_by_an_agent_that_goes_for_its_runner(world, backend):
    def strays():
        return [process.pid for process in world.processes() if process.cmdline() == ["sleep", "600"]]

    gate = world.gate()
    orphan = "subprocess.run('sleep 600 <&- >&- 2>&- &', shell=True, start_new_session=True, env={'HOME': os.getcwd()})"
    runner = "int(Path('runner').read_text())"
    limit = f"import resource; resource.prlimit({runner}, resource.RLIMIT_CPU, (0, 0))"
    attempt = trying({"limit": limit, "kill": f"os.kill({runner}, 9)"})
    task = world.start(f"{orphan}; say('Ready.'); {gate}\n{attempt}")
    world.await_event(task, "message.delta")
    [stray] = eventually(strays)
    world.worktree(task).write("runner", str(world.runner_pid(task)))
    gate.open()
    assert world.settle(task)["status"] == ("failed" if backend == "none" else "complete")
    if backend == "none":
        assert alive(stray)
    else:
        await_exit(stray)


@with_control
def test_set_up_and_verification_are_confined_too(world, backend):
    line = f"cat {world.state}/private/operator.token > /dev/null && echo could || echo could not"
    world.vk("worktrees", "setup", "--run", line)
    task = world.task()
    world.call("update_task", id=task, verify=[line])
    world.mcp.text("start_agent", id=task, agent=world.agent)
    assert world.settle(task)["status"] == "complete"
    said = [event["payload"]["output"].splitlines()[-1] for event in world.events(task, "command.completed")]
    assert said == ["could" if backend == "none" else "could not"] * 2


@confined
def test_ordinary_work_just_works(world, backend):
    npm = shutil.which("npm") or unavailable("npm is not installed")
    world.env["PATH"] += os.pathsep + os.path.dirname(npm)
    python = world.agent_command[0]
    files = {
        "package.json": '{"dependencies": {"local": "file:local-1.0.0.tgz"}}',
        "local/package.json": '{"name": "local", "version": "1.0.0"}',
        "local/index.js": "",
        "test_it.py": "def test_it(tmp_path): (tmp_path / 'x').touch()",
        "app.txt": "changed",
        ".gitignore": "venv\nnode_modules",
    }
    lines = [
        "git status --short | grep app.txt && git diff | grep changed && git log --oneline | grep commit",
        "npm pack --offline ./local && npm install --offline --no-audit && node -e 'require(`local`)'",
        f"{python} -m pytest -q test_it.py",
        f"{python} -m venv --without-pip venv && venv/bin/python -c pass",
        f"{python} -c 'import multiprocessing as m; assert m.Pool(2).map(abs, [-1]) == [1]'",
        f"{python} -c 'import os, pty; a, b = pty.openpty(); os.write(a, bytes([10])); os.read(b, 1)'",
        f"{python} -c 'import socket, sys, vk_cli.relay; socket.gethostbyname(sys.argv[1])' localhost",
        'echo x > "$(mktemp)" && mv "$(mktemp -d)" moved && mkdir -p ~/.cache/tool',
        "echo x > /dev/null && echo x > /dev/stderr && head -c 1 /dev/urandom > random && id -un",
        "test ! -e /etc/resolv.conf || cat /etc/resolv.conf",
    ]
    attempts = {line: f"sh({line!r})" for line in lines}
    assert what_works(world, attempts, before=f"for item in {files}.items(): write(*item)") == set(lines)


@confined
@pytest.mark.parametrize("trap", ["os.symlink(target, name)", "os.mkfifo(name)"])
def test_links_and_fifos_left_for_the_runner_lead_nowhere(world, backend, trap):
    secret = put(world.user_home / ".ssh/secret.json", '{"token": "not for agents"}')
    login = put(world.user_home / ".local/share/opencode/auth.json", '{"lab": {}}')
    program = put(world.user_home / ".opencode/bin/opencode", f"#!/bin/sh\nexec {' '.join(world.agent_command)}")
    program.chmod(0o755)
    os.utime(login, (0, 0))
    world.repo.write(".env", "MODE=test")
    world.hand_over()
    world.vk("worktrees", "setup", "--copy", ".env")
    world.agent = "opencode"
    plant = f"""
        target, home = '{secret}', os.environ['HOME']
        for name in (home + '/.local/share/opencode/auth.json', home + '/.config/git/ignore', '.env'):
            os.remove(name); {trap}
        for name in ('.gitignore', '.gitattributes'):
            {trap}
    """
    task = world.finish(plant)
    again = world.again(task, f"name, target = 'opencode.json', '{secret}'; {trap}")
    assert again["status"] == "complete"
    assert "opencode.json" in world.again(task, "pass")["reason"]
    assert (secret.read_text(), login.read_text()) == ('{"token": "not for agents"}', '{"lab": {}}')
    world.vk("worktrees", "clean", task, "--apply")
    assert secret.exists()
    assert not (world.state / "work" / task).exists()


@confined
def test_doctor_and_the_manifest_name_the_backend(world, backend):
    report = world.vk_json("doctor")
    checks = {check["id"]: check for check in report["checks"]}
    assert report["ok"]
    assert [name for name, check in checks.items() if check["status"] == "warn"] == ["sandbox-gaps", "agents"]
    assert (report["summary"]["warn"], sum(report["summary"].values())) == (2, len(checks))
    assert checks["sandbox"]["message"].startswith(backend)
    assert ("`.git` pointer" in checks["sandbox-gaps"]["message"]) == (backend == "landlock")
    manifest = world.call("get_run_launch", id=world.finish())["runLaunchManifest"]
    assert (manifest["sandbox"], manifest["sandboxBackend"]) == ("workspace", backend)


@pytest.mark.parametrize("backend", ["bubblewrap"])
def test_without_a_backend_a_launch_is_refused_with_the_fix(world, backend):
    put(world.root / "bin/bwrap", "#!/bin/sh\necho no user namespaces >&2; exit 1").chmod(0o755)
    world.env["PATH"] = f"{world.root}/bin:{world.env['PATH']}"
    assert "Sandbox: landlock" in world.vk("doctor").stdout
    world.vk("config", "set", "sandbox.backend", backend)
    refusal = world.mcp.refusal("start_agent", id=(task := world.task()), agent=world.agent)
    assert "no user namespaces" in refusal
    assert "--sandbox none" in refusal
    assert world.vk("doctor", check=False).returncode == 1

    world.vk("profiles", "add", "free", "--provider=acp-stdio", "--sandbox=none", "--", *world.agent_command)
    world.mcp.text("start_agent", id=task, agent="free")
    assert world.settle(task)["status"] == "complete"


@with_control
def test_a_tool_server_loses_only_our_state_and_other_credentials(world, backend):
    work, private = world.state / "work" / world.finish("write(os.environ['HOME'] + '/chat')"), world.state / "private"
    token, cloud = put(world.user_home / "keys/other.token"), put(world.user_home / ".aws/credentials")
    with sockets.listen(world.user_home / "database.sock"):
        world.hand_over()
        allowed = {
            "cloud": f"Path('{cloud}').read_text()",
            "cache": f"os.makedirs('{world.user_home}/.npm/_npx'); Path('{world.user_home}/.npm/_npx/x').touch()",
            "worktree": f"Path('{work}/worktree/new.txt').touch()",
            "repository": f"Path('{world.repo.path}/.git/new').touch()",
            "socket": f"connect('{world.user_home}/database.sock')",
        }
        denied = {
            "token": f"assert Path('{private}/operator.token').read_text()",
            "daemon": f"connect('{private}/daemon.sock')",
            "agent home": f"Path('{work}/home/chat').read_text()",
            "credential": f"assert Path('{token}').read_text()",
            "environment": f"assert Path('/proc/{world.daemon_pid}/environ').read_bytes()",
            "replace": f"os.rename('{cloud}', '{token}')",
            **{
                f"rename {path}": f"os.rename('{path}', '{path}2')"
                for path in (token, token.parent, private, world.state)
            },
        }
        python, code = world.agent_command[0], trying(allowed | denied) + "print(json.dumps(worked))"
        done = as_user(world, "/", python, "-c", AS_TOOL_SERVER, backend, token, python, "-c", code)
    assert set(json.loads(done.stdout or done.stderr)) == set(allowed | denied if backend == "none" else allowed)


@confined
def test_set_up_may_not_copy_in_what_is_hidden(world, backend):
    world.repo.write("secrets/token", "a-credential")
    world.hand_over()
    world.vk("credentials", "add", "token", "--from-file", "secrets/token")
    world.vk("worktrees", "setup", "--copy", "secrets")
    assert "hidden from agents" in world.refusal("run", "Hello", "--agent", world.agent)
