from tests.support.homes import home, opaque_device  # noqa: F401
