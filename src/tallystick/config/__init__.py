"""A project's `tallystick.yaml`."""

from tallystick.config.project import FILE_NAME, Config, Project, find_project, load_project
from tallystick.config.rules import Asking, Limit, PolicyRule

__all__ = ["FILE_NAME", "Asking", "Config", "Limit", "PolicyRule", "Project", "find_project", "load_project"]
