"""Scheduling for the CPU: tasks for its threads, and vectors for its registers."""
