"""Job execution: each search runs in a worker process, and its rounds on the event loop."""
