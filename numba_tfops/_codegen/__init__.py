"""What the compiled back ends share: their conventions, and the disk store."""
