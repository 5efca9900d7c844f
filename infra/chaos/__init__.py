"""A seeded campaign of faults against a flow that spans the testbed."""
