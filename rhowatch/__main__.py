"""`python -m rhowatch` is the `rhowatch` command."""

from detector.cli import main

main()
