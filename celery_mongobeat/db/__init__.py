"""The connection to MongoDB, and what all queries share: collections, indexes, errors and stored types."""
