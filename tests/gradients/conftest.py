from tests.gradients.homes import home, opaque_device  # noqa: F401
