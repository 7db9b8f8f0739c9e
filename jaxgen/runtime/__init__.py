"""Where code runs: cores, devices, hosts, memory and time. It knows nothing of genetics."""
