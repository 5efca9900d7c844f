"""The index of the namespace's history, and the home of what is live: claims and leases."""
