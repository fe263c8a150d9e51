from nodewarden.cli.app import main

main()
