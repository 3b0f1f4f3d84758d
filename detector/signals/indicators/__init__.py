"""Contact with listed peers. The router matches, so that a list is held once and only its hits are logged."""
