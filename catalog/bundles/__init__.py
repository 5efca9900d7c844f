"""A bundle: a run with its whole ancestry, as a folder that someone with no access to the site can check and rerun."""
