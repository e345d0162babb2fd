from levada.cli import main

main()
