"""Programs: traced lists of instructions, which run by replaying them through the ordinary dispatch."""
