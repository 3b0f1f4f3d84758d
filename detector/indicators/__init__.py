"""Lists of addresses, networks and domains that others hold to be bad: their readers, feeds and watcher."""
