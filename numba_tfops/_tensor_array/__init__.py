"""`TensorArray`: its methods in `array`, its checks in `state`, and its memory in `stores`."""
