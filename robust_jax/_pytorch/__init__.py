"""PyTorch modules. They run in PyTorch, and are converted only to be bounded or stored."""
