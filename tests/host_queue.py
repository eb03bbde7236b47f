"""A stand-in for CUDA's streams and graphs."""

import contextlib
import threading
import weakref

from glat_fast.inference.cuda import CudaQueue


class HostQueue(CudaQueue):
    """As with a graph, a replay sees new values only in the tensors that were captured."""

    current = contextlib.nullcontext

    def __init__(self):
        self.captures = self.waits = self.releases = 0
        self._lock, self._holders, self._last = threading.Lock(), weakref.WeakSet(), None

    def enlist(self, holder):
        self._holders.add(holder)

    def upload(self, host):
        return host.clone()

    def download(self, outputs):
        def fetch():
            self.waits += 1
            return outputs

        return fetch

    def capture(self, work):
        self.captures, self._last = self.captures + 1, work
        return work

    def drain(self):
        pass

    def release(self):
        self.releases += 1
        return super().release()
