"""The release gate: suites, cases, checks, the runner and the verdict."""
