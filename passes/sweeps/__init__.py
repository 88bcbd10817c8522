"""A `for` loop of small rounds as one kernel."""
