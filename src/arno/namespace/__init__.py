"""Everything that Arno stores, and how each host reaches it."""
