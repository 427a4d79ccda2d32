from bench.host.cli import main

main()
