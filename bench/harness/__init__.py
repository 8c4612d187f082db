"""What the suites share: workloads and their data, checks, timers, and reports."""
