"""What a job is: its definition, its options and its task's arguments."""
