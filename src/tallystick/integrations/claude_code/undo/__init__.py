"""What the hooks do so that a command can be undone, whether this machine decides on it or a server does."""
