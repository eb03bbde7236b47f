"""What the benchmarks share: peers, workloads, timing and plots."""
