"""The CPU's runtime: threads, memory and the interpreter of steps. It is compiled from Python; see `language`."""
