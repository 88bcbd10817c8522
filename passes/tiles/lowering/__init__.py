"""The parts of `lower-tiles`: addresses, copies, waits, and one unit for each way to multiply."""
