"""Kineto traces, as torch.profiler exports them."""
