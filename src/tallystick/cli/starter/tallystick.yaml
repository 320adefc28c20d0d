# Settings for the suites and guarded tools in this folder and below.

# Where replies, verdicts and actions are stored. It is private to you, and ignored by git.
ledger: .tallystick/ledger.db

# For guarded tools. Deny beats ask, and ask beats allow. With no match, a read runs and a write asks.
# policy:
#   - {tool: refund, when: "args.cents > 5000", then: ask}
#   - {tool: refund, then: allow}
