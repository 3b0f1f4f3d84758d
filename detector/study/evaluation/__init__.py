"""How well attacks are found: on a labelled capture, or spliced into any capture, beside baselines."""
