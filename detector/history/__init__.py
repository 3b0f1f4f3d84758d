"""Hourly totals of every link: how they are counted, stored and searched."""
