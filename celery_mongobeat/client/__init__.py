"""The operator's side: `Client`, and what it returns."""
