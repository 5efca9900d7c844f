"""What identifies a call, and whether a recorded result may stand for it."""
