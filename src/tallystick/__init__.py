"""Tallystick makes Claude agents prove what they did."""

# Type checkers take this name as true. Importing it from `typing` would double the time that a hook takes.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from tallystick.agents.current import TrialContext as TrialContext
    from tallystick.agents.current import current_trial as current_trial
    from tallystick.api import arun as arun
    from tallystick.api import compare as compare
    from tallystick.api import dry_run as dry_run
    from tallystick.api import run as run
    from tallystick.errors import InputError as InputError
    from tallystick.errors import LedgerError as LedgerError
    from tallystick.errors import SetupError as SetupError
    from tallystick.errors import TallystickError as TallystickError
    from tallystick.evals.candidates.replies import Reply as Reply
    from tallystick.evals.candidates.trace import Trace as Trace
    from tallystick.evals.reports.report import Report as Report
    from tallystick.evals.suite.candidate import Agent as Agent
    from tallystick.evals.suite.candidate import Candidate as Candidate
    from tallystick.evals.suite.candidate import Price as Price
    from tallystick.evals.suite.candidate import Turn as Turn
    from tallystick.evals.suite.check import Calls as Calls
    from tallystick.evals.suite.check import Check as Check
    from tallystick.evals.suite.check import JudgeModel as JudgeModel
    from tallystick.evals.suite.check import JudgeSettings as JudgeSettings
    from tallystick.evals.suite.check import Length as Length
    from tallystick.evals.suite.check import Several as Several
    from tallystick.evals.suite.gate import CheckRules as CheckRules
    from tallystick.evals.suite.gate import ClassRules as ClassRules
    from tallystick.evals.suite.gate import Gap as Gap
    from tallystick.evals.suite.gate import Judging as Judging
    from tallystick.evals.suite.gate import Rules as Rules
    from tallystick.evals.suite.gate import ScoreRules as ScoreRules
    from tallystick.evals.suite.http import Http as Http
    from tallystick.evals.suite.http import HttpVersion as HttpVersion
    from tallystick.evals.suite.registration import register_check as register_check
    from tallystick.evals.suite.registration import register_provider as register_provider
    from tallystick.evals.suite.suite import BatchLimits as BatchLimits
    from tallystick.evals.suite.suite import Dataset as Dataset
    from tallystick.evals.suite.suite import Suite as Suite
    from tallystick.evals.suite.trial import Fault as Fault
    from tallystick.evals.suite.trial import PlayedUser as PlayedUser
    from tallystick.evals.suite.trial import TrialSettings as TrialSettings
    from tallystick.evals.suite.values import File as File
    from tallystick.guard.actions.action import Action as Action
    from tallystick.guard.actions.action import Preview as Preview
    from tallystick.guard.actions.action import Readback as Readback
    from tallystick.guard.actions.action import current_action as current_action
    from tallystick.guard.actions.lifecycle import State as State
    from tallystick.guard.errors import ApprovalPending as ApprovalPending
    from tallystick.guard.errors import Conflict as Conflict
    from tallystick.guard.errors import Denied as Denied
    from tallystick.guard.errors import Duplicate as Duplicate
    from tallystick.guard.errors import GuardError as GuardError
    from tallystick.guard.errors import InvalidArguments as InvalidArguments
    from tallystick.guard.errors import NotApplied as NotApplied
    from tallystick.guard.errors import NotPermitted as NotPermitted
    from tallystick.guard.errors import OutcomeUnknown as OutcomeUnknown
    from tallystick.guard.errors import Paused as Paused
    from tallystick.guard.errors import ReadbackMismatch as ReadbackMismatch
    from tallystick.guard.errors import ResultUnavailable as ResultUnavailable
    from tallystick.guard.execution.answers import Outcome as Outcome
    from tallystick.guard.guard import Reconciliation as Reconciliation
    from tallystick.guard.recovery.undo import UndoReport as UndoReport
    from tallystick.guard.tools.injected import Injected as Injected
    from tallystick.guard.tools.sensitive import Sensitive as Sensitive
    from tallystick.integrations.claude_code.aftermath import Aftermath as Aftermath
    from tallystick.integrations.guard import Guard as Guard

# Each name is imported on first use, so that a command loads only what it needs.
_EXPORTS = {
    "agents.current": ("TrialContext", "current_trial"),
    "evals.candidates.trace": ("Trace",),
    "api": ("arun", "compare", "dry_run", "run"),
    "errors": ("InputError", "LedgerError", "SetupError", "TallystickError"),
    "evals.candidates.replies": ("Reply",),
    "evals.reports.report": ("Report",),
    "evals.suite.registration": ("register_check", "register_provider"),
    "evals.suite.candidate": ("Agent", "Candidate", "Price", "Turn"),
    "evals.suite.http": ("Http", "HttpVersion"),
    "evals.suite.check": ("Calls", "Check", "JudgeModel", "JudgeSettings", "Length", "Several"),
    "evals.suite.gate": ("CheckRules", "ClassRules", "Gap", "Judging", "Rules", "ScoreRules"),
    "evals.suite.suite": ("BatchLimits", "Dataset", "Suite"),
    "evals.suite.trial": ("Fault", "PlayedUser", "TrialSettings"),
    "evals.suite.values": ("File",),
    "integrations.guard": ("Guard",),
    "integrations.claude_code.aftermath": ("Aftermath",),
    "guard.actions.action": ("Action", "Preview", "Readback", "current_action"),
    "guard.execution.answers": ("Outcome",),
    "guard.errors": (
        "ApprovalPending",
        "Conflict",
        "Denied",
        "Duplicate",
        "GuardError",
        "InvalidArguments",
        "NotApplied",
        "NotPermitted",
        "OutcomeUnknown",
        "Paused",
        "ReadbackMismatch",
        "ResultUnavailable",
    ),
    "guard.guard": ("Reconciliation",),
    "guard.actions.lifecycle": ("State",),
    "guard.tools.injected": ("Injected",),
    "guard.tools.sensitive": ("Sensitive",),
    "guard.recovery.undo": ("UndoReport",),
}

if not TYPE_CHECKING:
    __all__ = [name for names in _EXPORTS.values() for name in names]

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _EXPORTS.items():
            if name in names:
                globals()[name] = value = getattr(import_module(f"{__name__}.{module}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
