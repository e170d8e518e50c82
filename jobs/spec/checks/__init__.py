"""What a schema cannot see, and Azure would find only on a paid node. Each check bears with missing keys."""
