"""`python -m rillet` is the `rillet` command."""

import sys

from rillet._src.cli.main import main

sys.exit(main())
