"""Running those turns of a sweep together that do not depend on one another."""
