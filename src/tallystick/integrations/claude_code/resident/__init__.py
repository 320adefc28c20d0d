"""The command hook as two processes: a client that starts for each event, and a resident that has the guard loaded."""
