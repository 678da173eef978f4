"""Selection-aware fits of the M_BH–M★ relation (Ziparo et al. 2026; Li et al. 2025)."""
