"""A node's calls into the user's app, none of which can hold the node up."""
