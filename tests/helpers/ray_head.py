"""`ray start`, kept to 127.0.0.1.

Its API server asks cloud metadata addresses even with usage statistics off, and its client server binds 0.0.0.0.
"""

from unittest import mock

from ray._private.node import Node
from ray.scripts.scripts import main

with mock.patch.object(Node, "start_api_server"), mock.patch.object(Node, "start_ray_client_server"):
    main()
