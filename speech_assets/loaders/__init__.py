"""PyTorch datasets that stream a release of tars into training."""
