"""The parts of what `sparsec explain` prints."""
