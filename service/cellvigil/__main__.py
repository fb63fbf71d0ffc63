"""`python -m cellvigil`."""

from cellvigil.cli.main import main

raise SystemExit(main())
