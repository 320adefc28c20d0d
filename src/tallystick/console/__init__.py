"""The web console, and the HTTP endpoints that agents on other hosts use."""

import logging

log = logging.getLogger(__name__)
