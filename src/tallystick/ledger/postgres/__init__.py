"""The ledger in PostgreSQL, for many hosts. Nothing here is imported until a ledger's address is a URL."""

from tallystick.errors import SetupError

try:
    import psycopg  # noqa: F401
except ImportError:
    raise SetupError(
        "A ledger in PostgreSQL needs the postgres extra. In Tallystick's clone: pip install '.[postgres]'"
    ) from None
