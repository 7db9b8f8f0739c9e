"""Two relationships and a family that jaxgen lacks. Each is one module, and the tests register it in one line."""
