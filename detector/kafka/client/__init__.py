"""Reading and writing Kafka, and the service's topics."""
