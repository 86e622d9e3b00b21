"""Writes and reads exports, and stores what an import finds. A source is only ever read."""
