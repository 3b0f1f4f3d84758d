"""What analysts see and answer, for the console and the command line alike."""
