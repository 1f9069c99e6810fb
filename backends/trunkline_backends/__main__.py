import sys

from trunkline_backends.main import main

main(sys.argv[1:])
