import sys

from dlbench.cli import main

sys.exit(main(["macro", *sys.argv[1:]]))
