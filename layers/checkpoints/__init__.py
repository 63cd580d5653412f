"""What checkpoints must know of frameworks, jobs and the process."""
