"""Triage: the web console, its JSON API, and the report that holds the same views in one file."""
