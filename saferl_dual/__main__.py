import sys

from saferl_dual.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
