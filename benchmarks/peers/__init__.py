"""Other samplers of the threshold workloads. Each runs as a program and prints one JSON object."""
