"""Plain records that every other part shares."""
