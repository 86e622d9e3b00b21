"""What nodes do besides ticks."""
