"""The commands that show and fetch what runs have made."""
