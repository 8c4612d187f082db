"""The calls that PyTorch's autograd or dispatcher must see. Only such a call imports this."""
