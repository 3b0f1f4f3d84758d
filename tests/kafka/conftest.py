from tests.support.broker import broker, service  # noqa: F401
