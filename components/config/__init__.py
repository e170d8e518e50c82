"""Stack config: its schema, its typed form and its checks."""
