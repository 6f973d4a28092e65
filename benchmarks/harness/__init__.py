"""What the speed, disk, GPU and cluster benchmarks share."""
