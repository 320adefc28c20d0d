"""The shop's database. Nothing here knows of the guard."""

from pathlib import Path

from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker


class Base(DeclarativeBase):
    pass


class Refund(Base):
    __tablename__ = "refunds"

    id: Mapped[int] = mapped_column(primary_key=True)
    request_key: Mapped[str] = mapped_column(index=True)
    ticket: Mapped[str]
    cents: Mapped[int]


engine = create_engine(f"sqlite:///{Path(__file__).with_name('shop.db')}")
Base.metadata.create_all(engine)
open_session = sessionmaker(engine)


def request_session():
    with open_session() as session:
        yield session
