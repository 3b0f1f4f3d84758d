"""The detector: engine, drivers and tools."""
