from w2m_ns.cli import main

raise SystemExit(main())
