import json
import re

import pytest

from tests.support.mcp_client import LEGACY, MODERN
from tests.support.world import await_exit, kill

ERAS = pytest.mark.parametrize("version", [LEGACY[-1], MODERN])


def read(client, uri):
    first, *more = client.request("resources/read", uri=uri)["result"]["contents"]
    assert (first["uri"], first["mimeType"]) == (uri, "application/json")
    return json.loads(first["text"]), more


def subscribe(client, version, *uris):
    if version != MODERN:
        return [client.request("resources/subscribe", uri=uri)["result"] for uri in uris]
    number = client.begin("subscriptions/listen", notifications={"resourceSubscriptions": uris})
    assert client.receive()["method"] == "notifications/subscriptions/acknowledged"
    return number


def updated(client):
    notice = client.receive()
    assert notice["method"] == "notifications/resources/updated", notice
    return notice["params"]["uri"]


@ERAS
def test_the_board_is_read_as_resources(world, version):
    client = world.connect(version=version)
    idle, busy = client.create("Idle", description="Whole"), client.create("Busy", project="web")
    client.text("update_task", id=busy, status="blocked")
    listed = client.request("resources/list")["result"]["resources"]
    assert [(entry["uri"], entry.get("description")) for entry in listed[2:]] == [
        (f"kanban://task/{busy}", "code task - blocked - web"),
        (f"kanban://task/{idle}", "code task - todo - no project"),
    ]
    assert [task["description"] for task in read(client, listed[0]["uri"])[0]] == ["", "Whole"]
    assert [task["id"] for task in read(client, "kanban://tasks/active")[0]] == [busy]
    assert read(client, f"kanban://task/{idle[-6:]}")[0] == client.json("get_task", id=idle)
    templates = client.request("resources/templates/list")["result"]["resourceTemplates"]
    assert "kanban://task/{id}" in [template["uriTemplate"] for template in templates]
    for uri in ("kanban://task/abc123", "kanban://nothing", "file:///etc/passwd"):
        assert client.request("resources/read", uri=uri)["error"]["code"] == (-32602 if version == MODERN else -32002)


def test_resources_come_in_pages(mcp):
    tasks = [mcp.create(description="x" * 5000) for _ in range(260)][::-1]
    first = mcp.request("resources/list")["result"]
    second = mcp.request("resources/list", cursor=first["nextCursor"])["result"]
    assert [entry["uri"].rpartition("/")[2] for entry in first["resources"][2:] + second["resources"]] == tasks
    assert "nextCursor" not in second
    assert mcp.request("resources/list", cursor="x")["error"]["code"] == -32602
    page, [more] = read(mcp, "kanban://tasks")
    rest, none = read(mcp, re.search(r"kanban://\S+", more["text"])[0])
    assert ([task["id"] for task in page + rest], none) == (tasks, [])


@ERAS
def test_a_subscriber_hears_of_its_own_resources_only(world, mcp, version):
    client, watched, other = world.connect(version=version), mcp.create(), mcp.create()
    subscription = subscribe(client, version, f"kanban://task/{watched}", "kanban://tasks/active")
    mcp.text("update_task", id=other, title="Still to do")
    mcp.text("add_comment", taskId=watched, text="Hello")
    assert updated(client) == f"kanban://task/{watched}"
    for status in ("in-progress", "done"):
        mcp.text("update_task", id=other, status=status)
        assert updated(client) == "kanban://tasks/active"
    if version == MODERN:
        client.send(method="notifications/cancelled", params={"requestId": subscription})
    else:
        client.request("resources/unsubscribe", uri=f"kanban://task/{watched}")
    subscribe(client, version, f"kanban://task/{other}")
    for task in (watched, other):
        mcp.text("update_task", id=task, priority="low")
    assert updated(client) == f"kanban://task/{other}"


@ERAS
def test_a_subscription_outlives_the_daemon_and_neither_restarts_it_nor_holds_the_relay(world, version):
    client = world.connect(version=version)
    subscribe(client, version, uri := f"kanban://task/{client.create()}")
    kill(world.daemon_pid)
    world.vk("update", uri[-6:], "--title", "Changed while nobody was listening")
    assert updated(client) == uri
    world.vk("daemon", "stop")
    client.process.stdin.close()
    await_exit(client.process.pid)
    assert not world.vk_json("daemon", "status")["running"]


def test_a_modern_client_hears_when_the_list_changes(world, mcp):
    client = world.connect(version=MODERN)
    client.begin("subscriptions/listen", notifications={"resourcesListChanged": True})
    client.receive()
    mcp.create()
    assert client.receive()["method"] == "notifications/resources/list_changed"
