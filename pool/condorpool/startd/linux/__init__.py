"""What the worker asks of the kernel: to confine, find, measure and end a job's processes."""
