"""The reflector's handling of 403 responses."""

import asyncio
from contextlib import suppress

from playhead.kube.api.client import ApiError
from playhead.kube.convert.pod_groups import VOLCANO
from playhead.kube.informers import reflector
from playhead.kube.informers.pod_groups import PodGroupInformer


class WatchOpened(Exception):
    pass


class FakeApiClient:
    is_authorized = False

    async def get_bytes(self, path, query):
        if path != "/readyz" and not self.is_authorized:
            raise ApiError(403, b"forbidden")
        return b'{"metadata": {"resourceVersion": "1"}}'

    async def open_watch(self, path, version):
        raise WatchOpened


def test_forbidden_flag_is_cleared_by_successful_relist():
    """While `forbidden` is set, the deletion of a PodGroup is not reported."""
    server, informer = FakeApiClient(), PodGroupInformer(VOLCANO)

    def authorize_and_request_relist():
        assert informer.forbidden
        server.is_authorized = informer.needs_relist = True

    with suppress(WatchOpened):
        asyncio.run(reflector.run_reflector(server, informer, authorize_and_request_relist))
    assert server.is_authorized and not informer.forbidden
