import random

import pytest

from tests.support.world import kill


def found(mcp, query, **options):
    return [row["id"] for row in mcp.json("search_tasks", query=query, **options)]


def test_the_best_match_comes_first_however_old(mcp):
    exact, titled = mcp.create("Token refresh"), mcp.create("Refresh the login token before it runs out")
    repeated = mcp.create("Sessions", description="Token refresh. " * 3)
    passing = [mcp.create("Other", description=f"A token, and much later a refresh: {n}") for n in range(30)]
    mcp.create("Token alone")
    assert found(mcp, "token refresh", limit=4) == [exact, titled, repeated, passing[-1]]
    for number in range(30):
        mcp.create(f"Token refresh, part {number}")
    assert found(mcp, "TOKEN refresh", limit=1) == [exact]


def test_words_are_found_in_any_script(mcp):
    texts = {
        "Überschrift der Straße": ["uberschrift", "STRASSE", "U\u0308berschrift", "übersch"],
        "認証トークンを更新する": ["認証", "トークン", "更新", "証", "ﾄｰｸﾝ"],
        "修复登录页面的bug": ["登录", "登录页面", "bug", "页面 修复"],
        "로그인을 고치다": ["로그인"],
        "แก้ไขหน้าเข้าสู่ระบบ": ["เข้าสู่ระบบ"],
        "Исправить ВХОД в систему": ["вход", "систем"],
        "إِصْلَاح تسجيل الدخول": ["إصلاح", "الدخول"],
        "लॉगिन ठीक करें": ["लॉगिन"],
        "Deployment configuration payments": ["deploy", "deploym", "configura", "pay", "payment configure"],
        "Launch🚀 running tests in refresh_token.py": ["🚀", "test run", "refresh token", "token.py"],
    }
    tasks = {text: mcp.create("Task", description=text) for text in texts}
    for text, queries in texts.items():
        for query in queries:
            assert found(mcp, query) == [tasks[text]], query
    assert found(mcp, "登页") == found(mcp, "लगन") == []


@pytest.mark.parametrize(
    "query", ['"cats', "cats*", "cats OR", "NOT cats", "title:cats", "(cats", "-cats", "^cats\0", "c++"]
)
def test_a_query_is_never_syntax(mcp, query):
    task = mcp.create("C++ title: cats or not")
    mcp.create("Dogs")
    assert found(mcp, query) == [task]
    assert found(mcp, "*") == found(mcp, "") == found(mcp, "%") == found(mcp, "cats OR dogs") == []


def test_a_task_is_found_by_what_was_said_on_it(mcp):
    task, archived, deleted = mcp.create("Retries"), mcp.create(), mcp.create()
    comment = mcp.text("add_comment", taskId=task, text="Backoff is missing").split()[6].rstrip(";")
    for owner, importance in ((archived, 9), (task, 2), (deleted, 10)):
        mcp.text("add_observation", taskId=owner, content="Add jitter", type="insight", importance=importance)
    mcp.text("archive_task", id=archived)
    mcp.text("delete_task", id=deleted)
    assert found(mcp, "retries backoff jitter") == [task]
    assert [(hit["taskId"], hit["importance"]) for hit in mcp.json("search_notes", query="jitter")] == [
        *((archived, 9), (task, 2))
    ]
    mcp.text("edit_note", taskId=task, noteId=comment, text="Delay is missing")
    assert (found(mcp, "backoff"), found(mcp, "delay")) == ([], [task])
    mcp.text("delete_comment", taskId=task, commentId=comment)
    assert found(mcp, "delay") == mcp.json("search_notes", query="delay", kind="comment") == []


def test_the_index_agrees_with_the_board_through_changes_and_crashes(world, mcp):
    rng, vocabulary, board = random.Random(5), ["alpha", "bravo", "delta", "kilo", "zulu"], {}
    for turn in range(300):
        task, words = rng.choice([None, *board]), rng.sample(vocabulary, 2)
        if task is None or rng.random() < 0.3:
            board[mcp.create(words[0], description=words[1])] = dict(zip(("title", "description"), words, strict=True))
        elif (field := rng.choice(["title", "description", "comment", "gone"])) == "gone":
            mcp.text("archive_task", id=task)
            del board[task]
        elif field == "comment":
            mcp.text("add_comment", taskId=task, text=words[0])
            board[task][turn] = words[0]
        else:
            mcp.text("update_task", id=task, **{field: words[0]})
            board[task][field] = words[0]
        if turn % 100 == 50:
            kill(world.daemon_pid)
        if rng.random() < 0.1:
            expected = {task for task, texts in board.items() if set(words) <= set(texts.values())}
            assert set(found(mcp, " ".join(words), limit=1000)) == expected


def test_a_task_is_found_by_its_id_and_a_pile_of_accents_is_only_a_word(mcp):
    task = mcp.create(description="a" + "\u0301" * 450_000 + "\u0316" * 450_000 + " needle")
    assert found(mcp, task) == found(mcp, task[-6:]) == found(mcp, "needle") == [task]
