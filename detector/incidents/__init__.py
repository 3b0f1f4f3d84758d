"""Incidents: evidence, reasons, suppression and the SOC feed."""
