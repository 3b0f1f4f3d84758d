"""The worker and its roles."""
