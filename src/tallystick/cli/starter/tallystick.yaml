# Settings for every suite in this folder and below.

# Where replies and verdicts are stored. It is private to you, and ignored by git.
ledger: .tallystick/ledger.db
