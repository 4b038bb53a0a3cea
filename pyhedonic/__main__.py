from pyhedonic.cli import main

main()
