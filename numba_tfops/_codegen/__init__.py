"""What the compiled back ends share: arithmetic as LLVM IR, and the disk store."""
