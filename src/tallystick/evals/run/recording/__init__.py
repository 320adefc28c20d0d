"""What a run keeps of its inputs: each case, its requests and the settings, with no credential."""
