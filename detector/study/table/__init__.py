"""The paper's batch method on any numeric table, and its experiments."""
