"""PyTorch Geometric's layers, on the ops."""
