"""Published numbers. Each file opens with its citation."""
