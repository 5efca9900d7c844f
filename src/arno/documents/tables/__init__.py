"""Reading tables, both as documents and as catalogue sheets."""
