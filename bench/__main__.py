from bench.host.cli import app, main
from bench.host.repro.cli import app as repro

app.add_typer(repro)
main()
