"""A run that goes on after its first task: the steps that it owes, and when it is over.

Each step has a document of its own, so nothing grows with a workflow. A task writes down the steps that it
has sent before it counts as ended. So when no step is open, none is to come. Whoever sees that ends the run.
"""
