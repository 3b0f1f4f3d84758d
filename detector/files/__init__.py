"""The file driver: reads inputs, feeds the engine, writes outputs and keeps state between runs."""
