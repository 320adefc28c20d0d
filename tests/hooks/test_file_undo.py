"""Undoing and rewinding Claude Code's edits."""

import asyncio
import json

import pytest
from claude_agent_sdk import ClaudeSDKClient, PermissionResultAllow, UserMessage

from tallystick import NotPermitted

from support.claude_code import bash, use
from support.hooks import states, tallystick

pytestmark = pytest.mark.both_stores

TOOLS = ["Bash", "Read", "Write", "Edit", "NotebookEdit", "Agent"]


def edit(path, old, new, **more):
    return use("Edit", file_path=path, old_string=old, new_string=new, **more)


def test_an_undo_restores_the_edits_and_lists_what_remains(claude, guard, folder):
    cell = {"cell_type": "code", "id": "c1", "source": ["x=1"], "metadata": {}, "outputs": [], "execution_count": None}
    originals = {
        "crlf.txt": "一\r\n二\r\n三\r\n".encode(),
        "quotes.txt": "say “yes” and yes\n".encode(),
        "n.ipynb": json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}).encode(),
    }
    for name, data in originals.items():
        (folder / name).write_bytes(data)
    (folder / "crlf.txt").chmod(0o750)
    notebook = {"notebook_path": str(folder / "n.ipynb"), "cell_id": "c1"}
    session = claude.run(
        guard.agent_options(claude.options(allowed_tools=TOOLS)),
        [use("Read", file_path=name) for name in originals],
        edit("crlf.txt", "一\n二", "1\n2"),
        edit("crlf.txt", "2", ""),
        edit("quotes.txt", 'say "yes"', 'say "no"'),
        use("NotebookEdit", **notebook, new_source="x=2"),
        use("NotebookEdit", **notebook, new_source="y=3", edit_mode="insert", cell_type="code"),
        use("Write", file_path="new/folder/a.txt", content="new"),
        bash("echo shell > by-shell.txt"),
        use("Agent", description="d", prompt="p", run_in_background=False),
        bash("touch by-subagent"),
    )
    assert [state for tool, state in states(guard) if "Edit" in tool or tool == "Write"] == ["VERIFIED"] * 6
    done = tallystick("actions", "undo", "--scope", session.result.session_id, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["complete"], len(report["undone"])) == (3, False, 8)
    assert {name: (folder / name).read_bytes() for name in originals} == originals
    assert (folder / "crlf.txt").stat().st_mode & 0o777 == 0o750
    assert not (folder / "new").exists()
    left = report["session"]
    assert (len(left["files_restored"]), left["files_not_restored"]) == (6, [])
    assert [[each["tool"] for each in left[kind]] for kind in ("shell", "subagents")] == [[], ["Agent"]]
    assert not (folder / "by-shell.txt").exists()


def test_a_later_change_by_a_person_is_never_overwritten(hook, guard, folder):
    kept, undone = folder / "kept.txt", folder / "undone.txt"
    kept.write_text("original")
    hook.write(kept, "the agent's")
    hook.write(undone, "the agent's")
    kept.write_text("a person's")
    report = guard.undo(scope="s1")
    assert kept.read_text() == "a person's"
    assert (report.session.files_restored, report.session.files_not_restored) == ([str(undone)], [str(kept)])
    assert not report.complete


def test_a_changed_file_is_held_until_a_person_overrides(hook, guard, folder):
    (path := folder / "a.txt").write_text("original")
    hook.write(path, "the agent's")
    path.write_text("a person's")
    (held,) = guard.undo(scope="s1").held
    done = tallystick("actions", "undo", held.id, "--override", "--note", "That was me")
    assert (held.state, done.returncode, path.read_text()) == ("VERIFIED", 0, "original")


def test_a_change_between_two_edits_survives_the_undo_of_both(hook, guard, folder):
    hook.write(path := folder / "a.txt", "first")
    path.write_text("a person's")
    hook.write(path, "second")
    assert guard.undo(scope="s1").session.files_not_restored == [str(path)]
    assert path.read_text() == "a person's"


def test_a_link_put_in_the_files_place_is_not_followed(hook, guard, folder):
    (path := folder / "a.txt").write_text("original")
    hook.write(path, "same")
    (other := folder / "other.txt").write_text("same")
    path.unlink()
    path.symlink_to(other)
    assert not guard.undo(scope="s1").complete
    assert (other.read_text(), path.is_symlink()) == ("same", True)


def test_a_write_that_left_something_else_is_a_mismatch_that_is_not_overwritten(hook, guard, folder):
    (path := folder / "a.txt").write_text("original")
    assert b"not what was asked for" in hook.write(path, "meant", really="formatted").stdout
    hook.write(folder / "b.txt", "\ufeffid,名前\n")
    assert states(guard) == [("Write", "MISMATCH"), ("Write", "VERIFIED")]
    assert guard.actions(needing_attention=True) == []
    assert not guard.undo(scope="s1").complete
    assert path.read_text() == "formatted"


def test_a_tool_that_says_it_wrote_and_did_not_needs_attention(hook, guard, folder):
    (path := folder / "a.txt").write_text("original")
    hook.write(path, "meant", really="original")
    assert [action.state for action in guard.actions(needing_attention=True)] == ["MISMATCH"]


@pytest.mark.parametrize(
    ("call", "before", "meanwhile"),
    [
        (edit("a.txt", "one", "two"), "one\n", "one\nPERSON\n"),
        (use("Write", file_path="a.txt", content="agent"), None, "PERSON"),
        (use("Write", file_path="a.txt", content="same"), "one\n", "same"),
    ],
)
def test_what_a_person_does_while_the_prompt_is_open_survives_an_undo(claude, guard, folder, call, before, meanwhile):
    path = folder / "a.txt"
    if before:
        path.write_text(before)

    async def slow_yes(name, arguments, context):
        path.write_text(meanwhile)
        return PermissionResultAllow()

    turns = [use("Read", file_path="a.txt")] * bool(before)
    session = claude.run(guard.agent_options(claude.options(can_use_tool=slow_yes)), *turns, call).result.session_id
    guard.undo(scope=session)
    assert path.read_text() == meanwhile
    assert guard.actions(needing_attention=True) == []


def test_what_a_late_readback_finds_is_not_taken_for_the_agents_work(hook, guard, folder):
    hook.before(use("Write", file_path=str(path := folder / "a.txt"), content="the agent's"))
    path.write_text("a person's")
    hook.send("Stop")
    assert not guard.undo(scope="s1").complete
    assert path.read_text() == "a person's"


def rewind_after(claude, guard, meanwhile):
    checkpoints = {"enable_file_checkpointing": True, "extra_args": {"replay-user-messages": None}}
    options = guard.agent_options(claude.options(allowed_tools=TOOLS, **checkpoints))

    async def turn(client, *calls):
        claude.script(*calls)
        await client.query("Go.")
        messages = [each async for each in client.receive_response()]
        return next(each.uuid for each in messages if isinstance(each, UserMessage)), messages[-1].session_id

    async def talk():
        async with ClaudeSDKClient(options) as client:
            await turn(client, use("Write", file_path="a.txt", content="one"), bash("touch early"))
            await asyncio.sleep(0.02)
            checkpoint, session = await turn(
                client, edit("a.txt", "one", "two"), edit("a.txt", "two", "3"), bash("touch late")
            )
            meanwhile()
            return await guard.rewind(client, checkpoint, scope=session)

    return asyncio.run(talk())


def test_a_rewind_reports_the_files_read_back_and_the_commands_that_remain(claude, guard, folder):
    left = rewind_after(claude, guard, lambda: None)
    assert (folder / "a.txt").read_text() == "one"
    assert (left.files_restored, left.complete) == ([str(folder / "a.txt")], False)
    assert [each.args["command"] for each in left.shell] == ["touch late"]
    assert [state for tool, state in states(guard) if tool != "Bash"] == ["VERIFIED", "COMPENSATED", "COMPENSATED"]


def test_a_rewind_that_would_overwrite_a_persons_change_is_refused(claude, guard, folder):
    with pytest.raises(NotPermitted, match=r"a\.txt"):
        rewind_after(claude, guard, lambda: (folder / "a.txt").write_text("a person's"))
    assert (folder / "a.txt").read_text() == "a person's"
