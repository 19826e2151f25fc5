import sys

from saferl_dual.cli.main import main

sys.exit(main())
