"""A service whose large refunds wait for a person, run once they are approved, and end in a mail to the customer."""

import asyncio
import os
import smtplib
from contextlib import asynccontextmanager
from email.message import EmailMessage
from typing import Annotated

from books import Refund, open_session, request_session
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from pydantic import BaseModel, PositiveInt
from sqlalchemy import select
from sqlalchemy.orm import Session
from standardwebhooks import Webhook, WebhookVerificationError

from tallystick import ApprovalPending, Guard, Injected, Readback, current_action, notifications

guard = Guard(principal="shop")


def find_refund(action, db):
    found = db.scalars(select(Refund.cents).filter_by(request_key=action.idempotency_key)).all()
    if not found:
        return Readback.absent()
    return Readback.match(found) if found == [action.args["cents"]] else Readback.mismatch(found)


@guard.tool(key="ticket", readback=find_refund, settles_within=5, provide={"db": open_session}, run_when_approved=True)
def refund(ticket: str, email: str, cents: int, db: Injected[Session]) -> dict:
    row = Refund(request_key=current_action().idempotency_key, ticket=ticket, cents=cents)
    db.add(row)
    db.commit()
    return {"refund": row.id}


@guard.tool(key="about")
def send_mail(about: str, to: str, text: str) -> None:
    message = EmailMessage()
    message["From"] = "support@shop.example"
    message["To"] = to
    message["Subject"] = "Your refund"
    message.set_content(text)
    with smtplib.SMTP("127.0.0.1", int(os.environ["SHOP_SMTP_PORT"]), "localhost") as server:
        server.send_message(message)


@asynccontextmanager
async def lifespan(_):
    jobs = [guard.keep_resuming(), notifications.deliver_forever(guard.registry)]
    tasks = [asyncio.create_task(job) for job in jobs]
    yield
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


app = FastAPI(lifespan=lifespan)


class RefundRequest(BaseModel):
    ticket: str
    email: str
    cents: PositiveInt


@app.post("/refunds")
def request_refund(asked: RefundRequest, db: Annotated[Session, Depends(request_session)], response: Response):
    try:
        return refund(asked.ticket, asked.email, asked.cents, db)
    except ApprovalPending as waiting:
        response.status_code = 202
        return {"waiting": waiting.action.id}


@app.post("/told")
async def told(request: Request):
    try:
        news = Webhook(os.environ["SHOP_WEBHOOK_SECRET"]).verify(await request.body(), dict(request.headers))["data"]
    except WebhookVerificationError:
        raise HTTPException(401) from None
    if news["tool"] == "refund":
        await asyncio.to_thread(tell_customer, news["id"], news["state"])


def tell_customer(action_id, state):
    asked = guard.action(action_id).args
    outcome = "was paid" if state in ("VERIFIED", "ACCEPTED") else "was not paid"
    send_mail(f"{action_id} {outcome}", asked["email"], f"Your refund of {asked['cents']} cents {outcome}.")
