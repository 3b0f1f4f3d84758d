"""Sums over an hour and a day, against a habit and a cohort. `volume` and `lateral` are made of them."""
