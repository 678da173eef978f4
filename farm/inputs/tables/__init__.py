"""Tables as users keep them: one reader, one writer, and the kinds of table that several fitters read."""
