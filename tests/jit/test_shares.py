import threading

from cfnumba.jit.shares import on_threads, slices
from cfnumba.jit.threads import thread_count, use_threads

PARTS = slices(100, 7)


def test_jobs_can_nest_and_their_results_come_in_order():
    def outer(part):
        return sum(on_threads(lambda inner: part.start * inner.start, PARTS))

    assert list(on_threads(outer, PARTS)) == [part.start * 735 for part in PARTS]


def test_the_same_threads_serve_every_call_and_keep_to_the_limit():
    def workers():
        return set(on_threads(lambda _: threading.current_thread(), PARTS))

    assert len(workers() | workers() | workers()) <= thread_count()
    with use_threads(1):
        assert workers() == {threading.current_thread()}
