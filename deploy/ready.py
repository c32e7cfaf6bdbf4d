"""The health check of docker-compose.yml, since the image has no curl."""

import os
import ssl
import sys
from http.client import HTTPSConnection

ssl_context = ssl.create_default_context(cafile=os.environ["ORION_CA"])
connection = HTTPSConnection(
    "localhost", int(os.environ["REST_PORT"]), timeout=5, context=ssl_context
)
connection.request("GET", "/readyz")
sys.exit(connection.getresponse().status != 200)
