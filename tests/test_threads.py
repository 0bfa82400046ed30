import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from fewshot_cert.threads import in_threads
from tests.commands import ROOT
from tests.toys import Function, enrolled, random_classifier

pytestmark = pytest.mark.usefixtures("two_threads")


def test_lanes_have_one_thread_each_and_leave_the_rest_of_the_process_alone():
    both_busy = threading.Barrier(2, timeout=30)

    def work(item):
        both_busy.wait()
        return item, torch.get_num_threads()

    assert in_threads(work, range(4)) == [(item, 1) for item in range(4)]
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2


def test_an_error_in_a_lane_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        in_threads(lambda item: 1 / item, [1, 0, 2])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_gets_lanes_of_its_own():
    in_threads(abs, [-1, -2])
    child = multiprocessing.get_context("fork").Process(target=in_threads, args=(abs, [-1, -2]))
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_two_lanes_give_the_certificates_of_one():
    classifier, queries = random_classifier()
    with torch.inference_mode():
        found = classifier.certify(queries, n=300, max_samples=300, seed=0)
    torch.set_num_threads(1)
    expected = classifier.certify(queries, n=300, max_samples=300, seed=0)
    assert [c.label for c in found] == [c.label for c in expected] == [0, 1, 2]
    assert [c.radius for c in found] == pytest.approx([c.radius for c in expected], rel=1e-9)


THREADS = set()


@torch.fx.wrap
def watched(images):
    THREADS.add(threading.current_thread())
    return images


class Watched(nn.Module):
    def forward(self, values):
        return watched(values)


def parametrised():
    layer = nn.Linear(3, 3)
    return nn.utils.parametrize.register_parametrization(layer, "weight", Watched())


@pytest.mark.parametrize(
    "make", [Watched, parametrised, lambda: Function(lambda x: watched(x)[: len(x)])]
)
def test_the_users_code_stays_on_the_callers_thread(make):
    THREADS.clear()
    enrolled(make()).certify(torch.full((2, 1, 2, 3), 0.5), n=100, max_samples=100)
    assert {threading.current_thread()} == THREADS


@pytest.mark.slow
def test_lanes_work_after_the_main_thread_has_ended():
    code = """
import atexit, torch
from fewshot_cert.threads import in_threads
torch.set_num_threads(2)
atexit.register(lambda: print(in_threads(abs, [-1, -2])))
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "[1, 2]\n"
