"""Search for the pipeline that runs a program fastest on given operands."""
