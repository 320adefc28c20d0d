"""The release gate: suites, cases, checks, the run and the verdict."""
