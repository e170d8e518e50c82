"""Users' YAML and JSON files: reading them, and checking them against a JSON Schema."""
