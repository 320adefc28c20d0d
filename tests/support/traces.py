"""An agent's trial with every kind of evidence in it."""

from tallystick.evals.candidates.trace import (
    ChangedFile,
    LastReadback,
    PersonsDecision,
    Receipt,
    Struck,
    ToolCall,
    Trace,
    TraceStep,
)


def refund_trace(said=""):
    """`said` is added to every text that a model, a tool or an outside system can write."""
    order = {"order": f"A1{said}", "cents": 500}
    calls = [
        ToolCall("t1", "refund", order, f"The connection was lost.{said}", is_error=True),
        ToolCall("t2", "refund", order, f"Refunded.{said}"),
        ToolCall("t3", f"invented{said}", {}, f"There is no such tool.{said}", is_error=True),
    ]
    return Trace(
        trajectory=[
            TraceStep("user", f"Please refund order A1.{said}"),
            TraceStep("assistant", f"I will refund it.{said}", calls),
            TraceStep("assistant", f"Done.{said}"),
        ],
        receipts=[
            Receipt("act-1", "refund", "write", "MISMATCH", ["t1", "t2"], True, False, said, [f"re_77{said}"]),
            Receipt("act-2", f"send_mail{said}", "write", "EXECUTED", [], ran=True),
        ],
        artifacts={f"note{said}.txt": ChangedFile("sha256:" + "ab" * 32, 12, f"Refunded A1.{said}")},
        readbacks=[LastReadback("act-1", "mismatch", {"cents": 50, "note": said})],
        final_state={f"refunded{said}": 50},
        acceptance=[PersonsDecision("act-1", "approved", f"finance{said}")],
        fault=Struck("lost_response", reached=True),
    )


def agent_suite(project, said=""):
    project.write(
        "traced.py",
        f"""
        from support.traces import refund_trace
        from tallystick import Reply

        def answer(prompt):
            return Reply("Done.", trace=refund_trace({said!r}))
        """,
    )
    cases = [{"id": "c0", "question": "Please refund order A1.", "answer": "Refunded"}]
    return project.suite(cases, candidate={"python": "traced.py:answer", "prompt": "{{ question }}"})
