from jaxgen.cli import app

app(prog_name="jaxgen")
