from detector.kafka.tools.link import follow as read_history

__all__ = ["read_history"]
