"""What the test folders share: the reference, generated calls, guarded memory, back ends."""
