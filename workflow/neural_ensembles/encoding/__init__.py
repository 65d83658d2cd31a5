"""Out-of-fold features that use the target."""
