"""Adds to a candidate's artifact what its code was seen to read and reach during the run."""

from __future__ import annotations

import glob
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from tallystick.errors import InputError
from tallystick.evals.candidates.artifact import Artifact, code_found, relative
from tallystick.evals.candidates.code.observed import ABSENT, CHANGED, Observed, fingerprint, note_file, settings_digest
from tallystick.evals.candidates.code.snapshot import is_secret_file, matching
from tallystick.evals.candidates.definitions import LiveCandidate


def bound_inputs(observed: Observed, candidate: LiveCandidate, folder: Path) -> dict[Path, str]:
    """The files that were read, less those under the candidate's `unbound`."""
    found = {}
    for name, content in observed.inputs().items():
        written_as = relative(Path(name), folder)
        patterns = (each.removeprefix("./").rstrip("/") for each in candidate.unbound or ())
        if not any(fnmatchcase(written_as, each) or written_as.startswith(f"{each}/") for each in patterns):
            found[Path(name)] = content
    return found


def bind(artifact: Artifact, observed: Observed, candidate: LiveCandidate, folder: Path, root: Path) -> None:
    """`folder` is the suite's, and `root` the project's."""
    inputs = bound_inputs(observed, candidate, folder)
    for path, content in sorted(inputs.items()):
        name = relative(path, root)
        if not is_secret_file(path):
            _bind_file(artifact, name, content)
        elif content != ABSENT and name not in artifact.files:
            is_as_read = fingerprint(path) == content
            artifact.secrets[name] = settings_digest(path) if is_as_read else CHANGED

    # Verifying looks for added files by reading the modules and listing the folders. What it will find is bound too.
    artifact.patterns = sorted(_patterns(observed, inputs, root))
    implied = [path for pattern in artifact.patterns for path in matching(root, pattern)]
    modules = [root / name for name in artifact.files if name.endswith(".py")]
    with suppress(InputError):  # Signing reads the same code, and says what is wrong with it.
        implied += code_found(candidate, folder, modules)
    for path in implied:
        if (name := relative(path, root)) not in artifact.files:
            artifact.files[name] = fingerprint(path)
    artifact.outside = sorted(observed.outside)
    if observed.acting_models and artifact.agent and "model" not in artifact.agent:
        # The user's own loop may take its model from the environment, which no file binds.
        artifact.agent = artifact.agent | {"models": "\n".join(sorted(observed.acting_models))}
    if len(observed.models) == 1 and artifact.agent and "endpoint" not in artifact.agent:
        # What the user's own loop called, for `require_release` to compare.
        artifact.agent = artifact.agent | {
            "endpoint": urlsplit(min(observed.models)).netloc.lower().removesuffix(":443")
        }


def _bind_file(artifact: Artifact, name: str, content: str) -> None:
    if content == ABSENT:
        artifact.absent.append(name)
    else:
        note_file(artifact.files, name, content)


def _patterns(observed: Observed, inputs: dict[Path, str], root: Path) -> set[str]:
    """Code that lists a folder and reads its `.md` files would read one more. Not so where it writes."""
    written_in = {Path(name).parent for name in observed.written}
    listed = set(map(Path, observed.listed)) - written_in - {root.resolve()}
    return {
        f"{glob.escape(relative(path.parent, root))}/*{glob.escape(path.suffix)}"
        for path in inputs
        if path.parent in listed and path.suffix
    }
