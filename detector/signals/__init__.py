"""The ways of finding evidence."""
