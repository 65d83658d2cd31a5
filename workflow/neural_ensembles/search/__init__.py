"""Population-based optimizers, independent of networks."""
