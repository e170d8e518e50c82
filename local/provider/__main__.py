from localcloud.provider.plugin import main

main()
