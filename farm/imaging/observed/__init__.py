"""What a real image needs round the fit: its target, noise and neighbours, and a verdict on the host."""
