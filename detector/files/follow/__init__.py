"""`detect --follow`: a sensor's logs, read as they are written, with each flow counted once."""
