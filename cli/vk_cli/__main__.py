from vk_cli.main import main

main()
