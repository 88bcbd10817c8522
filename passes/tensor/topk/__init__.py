"""`topk`: the points that compete, the cutoff of each row, and the test against it."""
