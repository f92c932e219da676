"""What the server answers. A field that is not declared here is still there, as an attribute."""

# ruff: noqa: F403

from service.client.results.base import *
from service.client.results.evaluations import *
from service.client.results.exploring import *
from service.client.results.models import *
from service.client.results.predictions import *
