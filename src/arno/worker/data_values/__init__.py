"""Tables, arrays and state dicts that a step returns or takes, which travel as ordinary files."""
