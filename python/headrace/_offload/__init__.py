"""Keeps the weights and activations of PyTorch models on the host. Every module imports PyTorch."""
