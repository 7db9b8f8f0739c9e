from jaxgen.commands.cli import run

run()
