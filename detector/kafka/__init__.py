"""The Kafka service. Only this package imports aiokafka and faust."""
