"""What runs behind a loader: producer threads, their queue and their memory."""
