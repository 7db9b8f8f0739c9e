"""Other samplers of the workloads. Each runs as a program and prints one JSON object."""
