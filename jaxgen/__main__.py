from jaxgen.cli import run

run()
