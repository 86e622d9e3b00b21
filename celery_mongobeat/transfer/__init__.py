"""Jobs from an export, or from another scheduler. A source is only ever read."""
