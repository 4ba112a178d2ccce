from crewtrace.cli import main

main()
