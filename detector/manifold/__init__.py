"""The density rule's parts: reference, index and calibration. Arrays in, arrays out."""
