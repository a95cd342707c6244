from bhtpr.cli import main

main()
