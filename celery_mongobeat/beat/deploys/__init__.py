"""What a node does because other releases, apps, brokers or schedulers have used its namespace, or do."""
