"""The ops. Each is declared once, with its roles, its shape rule and its gradient: see `table`."""
