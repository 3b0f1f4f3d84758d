"""Flows in, feature columns out. Knows nothing of Kafka or detection."""
