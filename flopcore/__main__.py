"""`python -m flopcore`."""

import sys

from flopcore._cli import main

if __name__ == "__main__":
    sys.exit(main())
