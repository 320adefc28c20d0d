# Settings for the suites and guarded tools in this folder and below.

# Where replies, verdicts and actions are stored. It is private to you, and ignored by git.
ledger: .tallystick/ledger.db

# Under Claude Code's hooks, built-in rule sets ask before what cannot be taken back: files, git, databases,
# containers, kubernetes, cloud, publishing and other. Each can be set to ask, deny, observe or off.
# protect: {databases: deny, containers: observe}

# Deny beats ask, and ask beats allow. With no match, a read runs and a write asks; under Claude Code's hooks,
# the call is recorded and left to Claude Code. An agent can never approve its own actions or change this file.
policy:
  - name: sharing work
    tool: [Bash, Monitor]
    shell: [git push, gh pr merge]
    then: ask

  # - {path: .env, then: deny}
  # - {path: "migrations/**", access: write, then: ask}
  # - {tool: refund, when: "args.cents > 5000", then: ask}
  # - {tool: refund, then: allow}

# Keep the next line last. If a save is cut short, the guard sees that it is missing.
# end
