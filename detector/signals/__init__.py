"""The ways of finding evidence. `base.py` has their interface, and `registry.py` their list."""
