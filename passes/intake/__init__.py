"""The host's kernels that take in an operand: they check it, sort it, and give it its declared type and levels.

Each function here returns a kernel's body. Its parameters are the buffers and scalars that it names, and any number of
blocks may run it.
"""
