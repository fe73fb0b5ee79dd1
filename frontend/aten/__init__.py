"""The PyTorch front end: graphs of ATen operators become `sw`. Only the modules inside this package import torch."""
