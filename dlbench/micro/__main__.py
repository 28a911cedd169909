import sys

from dlbench.cli import main

sys.exit(main(["micro", *sys.argv[1:]]))
