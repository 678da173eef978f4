"""What every fitter shares: one sampler, one posterior, one kind of flag and one kind of result."""
