"""`policy replay --transcripts`, on transcripts that the real CLI writes."""

import json
import shutil

import pytest

from tallystick import InputError

from support.claude_code import bash, use
from support.commands import run

POLICY = """
policy:
  - {shell: touch forbidden, then: deny}
  - {shell: touch gated*, then: ask}
  - {path: ./notes/**, then: ask, observe: true}
"""


def replayed(*arguments):
    return json.loads(run("policy", "replay", "--transcripts", *arguments, "--json"))


def test_past_sessions_show_what_would_have_been_held(project, claude, tmp_path_factory):
    project.write("tallystick.yaml", POLICY)
    other = tmp_path_factory.mktemp("other").resolve()
    with_a_secret = bash("touch gated-承認; echo https://ci:hunter2secret@example.invalid")
    claude.run(claude.options(allowed_tools=["Bash"]), bash("ls"), with_a_secret, bash("touch forbidden"))
    helper = use("Agent", description="Help", prompt="Help.", subagent_type="general-purpose", run_in_background=False)
    write = use("Write", file_path=str(other / "notes/a.md"), content="x")
    claude.run(claude.options(cwd=other, allowed_tools=["Bash", "Write", "Agent"]), write, helper, bash("touch gated"))

    found = replayed()
    assert (found["sessions"], found["calls"], found["held"], found["denied"]) == (2, 6, 2, 1)
    tallies = [(each["rule"], each["would"], each["calls"], each["is_observing"]) for each in found["rules"]]
    assert tallies == [("policy[1]", "ask", 2, False), ("policy[0]", "deny", 1, False), ("policy[2]", "ask", 1, True)]
    text = run("policy", "replay", "--transcripts")
    assert "touch gated-承認" in text
    assert "hunter2secret" not in text + json.dumps(found)
    assert not (project.folder / ".tallystick/ledger.db").exists()

    # A resumed session repeats its lines, and one that was killed ends in half of one.
    copies = shutil.copytree(claude.config / "projects", other / "copies")
    first = next(copies.glob("*/*.jsonl"))
    first.with_name("resumed.jsonl").write_bytes(first.read_bytes() + b'{"type":"assistant","mess')
    again = replayed(copies)
    assert (again["calls"], len(again["unreadable"])) == (6, 1)
    project.write("open.yaml", "policy: []")
    assert replayed("open.yaml", copies)["denied"] == 0
    code, found = project.json("policy", "replay", "--transcripts", "--since", "0s")
    assert (code, found["calls"]) == (3, 0)


def test_a_folder_with_no_transcripts_is_refused_and_not_found_clean(project, folder):
    with pytest.raises(InputError, match="no transcripts"):
        replayed(folder)
    project.write("cases.jsonl", '{"id": 1}\n')
    with pytest.raises(InputError, match="no message of Claude Code's"):
        replayed(folder)
