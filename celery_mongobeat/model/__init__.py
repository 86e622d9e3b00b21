"""Jobs, rows and the decisions about them. No I/O."""
