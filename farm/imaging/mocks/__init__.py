"""The mock images of a `host-bias` campaign, and its settings."""
