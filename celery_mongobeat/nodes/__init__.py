"""What nodes tell each other, and status, through `cron_node`."""
