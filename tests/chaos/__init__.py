"""One workload and one checker, run against a cluster that is being broken."""
