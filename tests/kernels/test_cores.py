"""The count of threads follows what other programs leave free."""

import subprocess
import sys
import threading
import time

import psutil
import pytest
import torch
from scenes import orbit, textured_ball
from threadpoolctl import threadpool_info, threadpool_limits

from w2m_ns.kernels import cores
from w2m_ns.kernels.cores import side_by_side
from w2m_ns.render import render


@pytest.fixture(autouse=True)
def four_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(threads)


def test_threads_go_and_come_back(monkeypatch):
    clocks = [0.0, 0.0, 6]
    monkeypatch.setattr(cores, "_clocks", lambda: tuple(clocks))
    with cores.sharing_cores() as adjust:
        for load, threads in (0, 4), (2.3, 4), (2.67, 3), (9, 1), (4, 2), (-1, 4), (5, 1):
            clocks[:2] = clocks[0] + 2, clocks[1] + 2 * load
            adjust()
            assert torch.get_num_threads() == threads
    assert torch.get_num_threads() == 4


def test_another_programs_time_is_counted_and_our_own_is_not():
    """Whatever else runs, the sum cannot pass what the cores had to give."""
    (start, before, count), own = cores._clocks(), time.process_time()
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.5: pass"], check=True)
    while time.process_time() < own + 0.5:
        pass
    end, after, _ = cores._clocks()
    if not psutil.cpu_times().user:
        pytest.skip("this system does not count CPU time")
    assert 0.35 < after - before < count * (end - start) - 0.35 and count <= psutil.cpu_count()


def test_side_by_side_gives_the_same_pictures_in_order_and_gives_the_threads_back():
    scene, cameras, before = textured_ball(2000), orbit(7, size=48), torch.get_num_threads()
    expected = [render(scene, camera).rgb for camera in cameras]
    torch.set_num_threads(3)
    try:
        drawn = list(side_by_side(lambda i: (render(scene, cameras[i]).rgb, threading.get_ident()), 7))
        assert torch.get_num_threads() == 3 and threading.get_ident() not in {thread for _, thread in drawn}
        assert all(torch.equal(ours, theirs) for (ours, _), theirs in zip(drawn, expected, strict=True))
        assert set(side_by_side(lambda _: threading.get_ident(), 4, rows=10**7)) == {threading.get_ident()}
    finally:
        torch.set_num_threads(before)


def test_blas_has_one_thread_only_while_others_work_side_by_side():
    def most(_=0):
        return max(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")

    with threadpool_limits(2, "blas"):
        assert (most(), [*side_by_side(most, 1)], most()) == (2, [1], 2)
