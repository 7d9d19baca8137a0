from ooboost.cli import main

main()
