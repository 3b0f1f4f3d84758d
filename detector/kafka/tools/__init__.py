"""What commands do with a service: check it, feed it, read it and answer it."""
