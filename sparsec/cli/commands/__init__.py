"""One module a command, named after it, which defines `command`. Each is imported only when it is needed."""
