from pyhedonic.cli.commands import main

main()
