"""The four ways to reach Claude. The SDK is slow to import, so that waits until a suite names a model."""

from __future__ import annotations

from tallystick.documents.settings import Place
from tallystick.evals.candidates.calls import Caller
from tallystick.evals.candidates.definitions import ModelCandidate
from tallystick.evals.suite.registration import register_provider
from tallystick.evals.suite.templates import Templates


@register_provider("anthropic", builder=True)
@register_provider("bedrock", builder=True)
@register_provider("vertex", builder=True)
@register_provider("foundry", builder=True)
def claude(candidate: ModelCandidate, templates: Templates, place: Place) -> Caller:
    from tallystick.providers.anthropic.model import ModelCaller

    return ModelCaller(candidate, templates, place)
