# Settings for the suites and guarded tools in this folder and below.

# Where replies, verdicts and actions are stored. It is private to you, and ignored by git.
ledger: .tallystick/ledger.db

# Deny beats ask, and ask beats allow. With no match, a read runs and a write asks; under Claude Code's hooks,
# the call is recorded and left to Claude Code. An agent can never approve its own actions or change this file.
policy:
  - name: publishing
    tool: [Bash, Monitor]
    shell: [git push, gh pr merge, gh release create, npm publish, cargo publish, uv publish, twine upload, docker push]
    then: ask
  - name: discarding work
    tool: [Bash, Monitor]
    shell: [git reset --hard, git checkout -f, git clean -f, git branch -D, git stash drop, git stash clear,
            git filter-branch]
    then: ask

  # - {path: .env, then: deny}
  # - {path: "migrations/**", access: write, then: ask}
  # - {tool: refund, when: "args.cents > 5000", then: ask}
  # - {tool: refund, then: allow}
