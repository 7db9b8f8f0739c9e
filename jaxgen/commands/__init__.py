"""Each of jaxgen's commands, from its arguments to its results, and the command line."""
