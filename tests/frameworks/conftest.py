import pytest

from tallystick import Guard
from tallystick.testing.stand_in import call

from support.frameworks import POLICY


@pytest.fixture
def guard(project):
    with Guard(project.write("tallystick.yaml", POLICY)) as made:
        yield made


@pytest.fixture
def model(api):
    """Has the model ask for these refunds in turn. It gives a list that comes to hold what the model was told."""

    def script(*refunds):
        told = []

        def answer(request):
            if not request.body.get("tools"):
                return "A title."
            told[:] = [str(each.result) for each in request.calls]
            if len(told) == len(refunds):
                return "Done."
            ticket, cents = refunds[len(told)]
            return call("refund", ticket=ticket, cents=cents)

        api.script = answer
        return told

    return script
