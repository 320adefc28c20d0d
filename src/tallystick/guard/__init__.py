"""The guard: a tool call is allowed by policy, approved as shown, run at most once, and read back."""
