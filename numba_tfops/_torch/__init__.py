"""The ops under PyTorch's autograd and dispatcher. Only calls that need it import this."""
