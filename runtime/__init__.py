"""Runs compiled programs: storage, files, the executor and the devices."""
