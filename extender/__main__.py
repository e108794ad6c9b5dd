from extender._cli.main import main

main()
