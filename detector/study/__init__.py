"""Offline work: the paper's batch method, the traffic simulator, and the evaluation of detection."""
