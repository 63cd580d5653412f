"""The loader: order, transforms, the prefetch engine, and one module for each framework."""
